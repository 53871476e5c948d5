"""Keeps one end user's details out of the examples that the next one is shown.

E-mail addresses, phone and card numbers and birth dates become stand-ins, and a tool's result loses the fields that
the output does not draw on. Names, postal addresses and ids are not recognised.
"""

import json
import re
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from epr_assets.runtime.chat import OMITTED, Turn, is_status, parsed

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th)?", r"(?:19|20)\d\d"
_DETAIL = re.compile(
    rf"""(?P<email>(?<![a-z\d._%+-])[\w.%+-]{{1,64}}@[a-z\d-]{{1,63}}(?:\.[a-z\d-]{{1,63}}){{0,4}}\.[a-z]{{2,24}})
    |(?<![a-z\d_])(?:
      (?P<date>{_YEAR}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:{_YEAR}|\d\d(?![-. ]?\d))
        |{_MONTH}\ {_DAY},?\ {_YEAR}|{_DAY}[ -](?:of\ )?{_MONTH},?[ -]{_YEAR})(?!\d)
      |(?P<number>(?<!\d[-.:])\+?\(?\d(?:[ .-]?\(?\d{{1,4}}+\)?){{2,7}}(?<=\d))(?![a-z\d_]|[:,.]\d)
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_ESCAPE = re.compile(r'(\\[nrt"])')
_MAY_HOLD_DETAILS = re.compile(r"@|\d(?:[ ().-]{0,2}\d){3}|\d/\d")
_BIRTH = (
    r"birth|\bborn\b|(?<![a-z])d\.?o\.?b(?![a-z])|geburt|naissance|nacimiento|nascita|nascimento|生日|出生|生年月日"
)
_ABOUT_BIRTH, _JUST_AFTER_BIRTH = re.compile(_BIRTH, re.I), re.compile(rf"(?:{_BIRTH})[^\d.?!\n]{{0,30}}\Z", re.I)
_ABOUT_PHONES = re.compile(r"phone|mobile|\bcell|\btel|\bfax|\bsms|whatsapp|\bcall|\btext|contact|reach|number", re.I)
_PHONE_FORM = re.compile(r"\+.*|\(.*|0\d+[ .-].*|(?:\d[ .-])?\d{3}[ .-]\(?\d{3}\)?[ .-]\d{4}")
_LAST_YEAR_OF_BIRTH = 2015
"""In a chat about birth dates, a date before this year is taken for one. A later date must follow the words."""


class Details:
    """The personal details of one conversation, each known by a key that all its spellings share."""

    def __init__(self, turns: Iterable[Turn]) -> None:
        """Find what a user or a tool supplied. What only the assistant says, such as a help line, is not personal."""
        turns = list(dict.fromkeys(turns))
        self._found = {turn.text: found for turn in turns if (found := list(_find(turn.text)))}
        everything = "\n".join(turn.text for turn in turns) if self._found else ""
        births, phones = _ABOUT_BIRTH.search(everything), _ABOUT_PHONES.search(everything)
        self._keys: set[Hashable] = set()
        for role, text in turns:
            for start, end, key in self._found.get(text, ()):
                if key[0] == "date":
                    follows = births and _JUST_AFTER_BIRTH.search(text, max(0, start - 40), start)
                    personal = follows or (births and key[1] < _LAST_YEAR_OF_BIRTH)
                else:
                    personal = role != "assistant" and (
                        key[0] != "phone" or phones or _PHONE_FORM.match(text[start:end])
                    )
                if personal:
                    self._keys.add(key)

    def kinds(self) -> list[str]:
        """Return `email`, `phone`, `card` or `date` for each detail."""
        return [key[0] for key in self._keys if isinstance(key, tuple)]

    def masked(self, texts: list[str]) -> list[str]:
        """Replace the details in one example's texts. Stand-ins are numbered as they appear, so they reveal nothing."""
        if not self._keys:
            return texts
        numbers: dict[Hashable, int] = {}
        masked = []
        for text in texts:
            pieces, done = [], 0
            for start, end, key in self._found.get(text) or _find(text):
                if key in self._keys:
                    number = numbers.setdefault(key, len(numbers) + 1)
                    pieces += [text[done:start], _stand_in(key[0], text[start:end], number)]
                    done = end
            masked.append("".join([*pieces, text[done:]]))
        return masked


def _find(text: str) -> Iterator[tuple[int, int, tuple[Any, ...]]]:
    """Yield the span and the key of all that has the form of a detail."""
    if not _MAY_HOLD_DETAILS.search(text):
        return
    # In JSON, the letter of an escape would otherwise be read as part of what follows it.
    for match in _DETAIL.finditer(_ESCAPE.sub("\n\n", text)):
        digits = "".join(numbers := re.findall(r"\d+", match[0]))
        if match["email"]:
            yield *match.span(), ("email", match[0].lower())
        elif match["date"]:
            year = numbers.pop(0 if len(numbers[0]) == 4 else -1)
            named = [at for at, month in enumerate(_MONTHS, 1) if month in match[0].lower()]
            full_year = int(year) if len(year) == 4 else int(year) + (1900 if int(year) > 40 else 2000)
            yield *match.span(), ("date", full_year, *sorted([*named, *map(int, numbers)]))
        elif 13 <= len(digits) <= 19 and (_passes_luhn(digits) or list(map(len, numbers)) == [4] * 4):
            yield *match.span(), ("card", digits)
        elif (9 if len(numbers) == 1 else 7) <= len(digits) <= 15 and not re.fullmatch(
            r"\d+\.\d+|\d{4}-\d{4}", match[0]
        ):
            # One number is written with and without its country's and area's codes.
            yield *match.span(), ("phone", digits[-7:])


def _passes_luhn(digits: str) -> bool:
    return sum(sum(divmod(int(digit) * (1 + at % 2), 10)) for at, digit in enumerate(reversed(digits))) % 10 == 0


def _stand_in(kind: str, written: str, number: int) -> str:
    """Keep the form, with values that belong to nobody: example.com, the 555 exchange, the year 1900."""
    if kind == "email":
        return f"user{number}@example.com"
    if kind == "date":
        day = (number - 1) % 12 + 1
        month = "January February March April May June July August September October November December".split()[day - 1]
        written = re.sub(_MONTH, month, re.sub(r"(?<=\d)(?:st|nd|rd|th)", "", written), flags=re.IGNORECASE)
        return re.sub(r"\d+", lambda digits: "1900" if len(digits[0]) == 4 else f"{day:0{len(digits[0])}}", written)
    size = sum(map(str.isdecimal, written))
    digits = iter(f"4{number:0{size - 1}}" if kind == "card" else f"{100 + number:04}".rjust(size, "5"))
    return re.sub(r"\d", lambda _: next(digits), written)


def pruned(result: str, output: str) -> str:
    """Return a tool's result with only the fields whose values the output holds. A short message stays whole."""
    if is_status(result):
        return result
    said = f" {' '.join(_words(output))} "
    if isinstance(value := parsed(result), dict | list):
        try:
            kept = _drawn_on(value, "", said)
        except RecursionError:
            kept = None
        return json.dumps(kept, ensure_ascii=False) if kept else OMITTED
    fields = (field.strip() for field in re.split(r"[\n;|]|[,.] ", result))
    lines = [field for field in fields if _shares_words(re.split("[:=]", field, maxsplit=1)[-1], said)]
    return "\n".join([*lines, OMITTED])


def _drawn_on(value: Any, name: str, said: str) -> Any:
    """Return the part of a JSON value that is said, or None. A yes-or-no field counts if its name's last word is."""
    if isinstance(value, dict):
        fields = {key: _drawn_on(item, key, said) for key, item in value.items()}
        return {key: item for key, item in fields.items() if item is not None} or None
    if isinstance(value, list):
        return [kept for item in value if (kept := _drawn_on(item, name, said)) is not None] or None
    text = str(value)
    return (
        value if _shares_words(name.rpartition("_")[2] if text.lower() in ("true", "false") else text, said) else None
    )


def _shares_words(text: str, said: str) -> bool:
    """Tell whether a value is said: whole, or for prose, half of its words."""
    words = _words(text.removesuffix(".0"))
    if len(words) > 6:
        return 2 * sum(f" {word} " in said for word in words) >= len(words)
    return bool(words) and f" {' '.join(words)} " in said


def _words(text: str) -> list[str]:
    """A script without spaces gives its characters, and "1,936" reads as "1936"."""
    return _WORD.findall(_THOUSANDS.sub("", text.lower()) if "," in text else text.lower())


_WORD, _THOUSANDS = (
    re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|[^\W\u0e00-\u0eff\u3040-\u9fff]+"),
    re.compile(r"(?<=\d),(?=\d{3})"),
)
