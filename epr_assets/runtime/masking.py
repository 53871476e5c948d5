"""Keeps one end user's details out of the examples that the next one is shown.

E-mail addresses, phone and card numbers and birth dates become stand-ins, and a tool's result loses the fields that
the output does not draw on. Names, postal addresses and ids are not recognised.
"""

import json
import re
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from epr_assets.runtime.chat import OMITTED, Turn, is_status, parsed

_MONTHS = "January February March April May June July August September October November December".split()
_MONTH = rf"(?:{'|'.join(f'{month[:3]}(?:{month[3:]})?' for month in _MONTHS)}|Sept)\b\.?"
_DAY, _YEAR = r"\d\d?(?:st|nd|rd|th)?", r"(?:19|20)\d\d"
_EMAIL = re.compile(r"[A-Za-zÀ-ɏ\d_][A-Za-zÀ-ɏ\d_.%+'-]{0,63}@[A-Za-zÀ-ɏ\d.-]{1,253}\.[A-Za-z]{2,24}")
_NUMBER = re.compile(
    rf"""(?<![a-z\d_])(?<!\d[-.:])(?:
      (?P<date>{_YEAR}[-/.年]\d\d?[-/.月]\d\d? | \d\d?[-/.]\d\d?[-/.](?:{_YEAR}|\d\d(?![-.]\d))
        | {_MONTH}\ {_DAY},?\ {_YEAR} | {_DAY}[ -](?:of\ )?{_MONTH},?[ -]{_YEAR})(?!\d)
    | (?: (?P<card>\d{{4}}(?:[ -]\d{{4}}){{3}} | \d{{4}}[ -]\d{{6}}[ -]\d{{4,5}})
        | (?P<long>\d{{13,19}})
        | (?P<phone>\+\d(?:[ .()-]{{0,2}}\d){{7,14}} | \(?0\d{{1,4}}\)?[ ./-]\d(?:[ .-]?\d){{5,7}}
          | (?:1[ .-])?(?:\(\d{{3}}\)\ ?|\d{{3}}[ .-])\d{{3}}[ .-]\d{{4}})
        | (?P<unsure>\d{{9,12}} | \d{{3}}(?:[ -]\d{{3,4}}){{2}} | \d{{3}}-\d{{4}} | \d{{5}}[ -]\d{{5}})
      )(?![a-z\d_]|[:,.]\d))""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_MAY_HOLD_NUMBER = re.compile(r"[0-9](?:[ ().-]{0,2}[0-9]){3}|[0-9]/[0-9]")
_ESCAPE = re.compile(r"\\(?:u[\da-fA-F]{4}|.)")
_BIRTH = (
    r"birth|\bborn\b|(?<![a-z])d\.?o\.?b(?![a-z])|geburt|naissance|nacimiento|nascita|nascimento|生日|出生|生年月日"
)
_ABOUT_BIRTH, _JUST_AFTER_BIRTH = re.compile(_BIRTH), re.compile(rf"(?:{_BIRTH})[^\d.?!\n]{{0,30}}\Z", re.IGNORECASE)
_ABOUT_PHONES = re.compile(
    r"phone|mobile|\b(?:cell|tel|fax|sms)\b|telef|whatsapp|(?:call|text|reach) me|my number|电话|手机"
)
_LAST_YEAR_OF_BIRTH = 2015
"""In a chat about birth dates, a date before this year is taken for one. A later date must follow the words."""

_UNSPACED = r"\u0e00-\u0eff\u3040-\u9fff"
_WORD, _THOUSANDS = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+"), re.compile(r"(?<=\d),(?=\d{3})")


class _Found(NamedTuple):
    start: int
    end: int
    kind: str
    key: Hashable
    """What all spellings of the detail share."""


class Details:
    """The personal details of one conversation."""

    def __init__(self, turns: Iterable[Turn]) -> None:
        """Find what a user or a tool supplied. What only the assistant says, such as a help line, is not personal."""
        turns = list(dict.fromkeys(turns))
        self._found = {text: found for _, text in turns if (found := _find(text))}
        self.kinds: dict[Hashable, str] = {}
        """`email`, `phone`, `card` or `date`, for each detail."""
        if not self._found:
            return
        everything = "\n".join(text for _, text in turns).lower()
        births, phones = _ABOUT_BIRTH.search(everything), _ABOUT_PHONES.search(everything)
        for role, text in turns:
            for start, _, kind, key in self._found.get(text, ()):
                if isinstance(key, tuple):
                    early = key[0] < _LAST_YEAR_OF_BIRTH
                    personal = bool(births and (early or _JUST_AFTER_BIRTH.search(text, max(0, start - 40), start)))
                else:
                    personal = role != "assistant" and bool(kind != "unsure" or phones)
                if personal:
                    self.kinds[key] = "phone" if kind == "unsure" else kind

    def masked(self, texts: list[str]) -> list[str]:
        """Replace the details in one example's texts. Stand-ins are numbered as they appear, so they reveal nothing."""
        if not self.kinds:
            return texts
        numbers: dict[Hashable, int] = {}
        masked = []
        for text in texts:
            pieces, done = [], 0
            for start, end, _, key in self._found.get(text) or _find(text):
                if key in self.kinds and start >= done:
                    number = numbers.setdefault(key, len(numbers) + 1)
                    pieces += [text[done:start], _stand_in(self.kinds[key], text[start:end], number)]
                    done = end
            masked.append("".join([*pieces, text[done:]]))
        return masked


def _find(text: str) -> list[_Found]:
    """Return all that has the form of a detail, in order."""
    has_email, has_number = "@" in text, _MAY_HOLD_NUMBER.search(text)
    if not (has_email or has_number):
        return []
    # In JSON, the letters of an escape would otherwise be read as part of what follows them.
    text = _ESCAPE.sub(lambda escape: "\n" * len(escape[0]), text)
    found = [_Found(*match.span(), "email", match[0].lower()) for match in _EMAIL.finditer(text if has_email else "")]
    for match in _NUMBER.finditer(text if has_number else ""):
        digits = "".join(numbers := re.findall(r"\d+", match[0]))
        if match["date"]:
            year = int(numbers.pop(0 if len(numbers[0]) == 4 else -1))
            named = [at for at, month in enumerate(_MONTHS, 1) if month[:3].lower() in match[0].lower()]
            year += 0 if year > 99 else 1900 if year > 40 else 2000
            found.append(_Found(*match.span(), "date", (year, *sorted([*named, *map(int, numbers)]))))
        elif match["phone"] or match["unsure"]:
            # One number is written with and without its country's and area's codes.
            found.append(_Found(*match.span(), str(match.lastgroup), digits[-7:]))
        elif match["card"] or _passes_luhn(digits):
            found.append(_Found(*match.span(), "card", digits))
    return sorted(found, key=lambda one: (one.start, -one.end))


def _passes_luhn(digits: str) -> bool:
    return sum(sum(divmod(int(digit) * (1 + at % 2), 10)) for at, digit in enumerate(reversed(digits))) % 10 == 0


def _stand_in(kind: str, written: str, number: int) -> str:
    """Keep the form, with values that belong to nobody: example.com, the 555 exchange, the year 1900."""
    if kind == "email":
        return f"user{number}@example.com"
    if kind == "date":
        day = (number - 1) % 12 + 1
        digits = f"{day}" if re.search(_MONTH, written, re.IGNORECASE) else f"{day:02}"
        written = re.sub(r"(\d+)(?:st|nd|rd|th)?", lambda part: "1900" if len(part[1]) == 4 else digits, written)
        return re.sub(_MONTH, _MONTHS[day - 1], written, flags=re.IGNORECASE)
    size = sum(map(str.isdecimal, written))
    made = iter(f"4{number:0{size - 1}}" if kind == "card" else f"{100 + number:04}".rjust(size, "5"))
    return re.sub(r"\d", lambda _: next(made), written)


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
        # JSON can escape half of a character, which no file or tokenizer takes.
        return json.dumps(kept, ensure_ascii=False).encode(errors="replace").decode() if kept else OMITTED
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


@lru_cache(maxsize=1024)
def _words(text: str) -> list[str]:
    """A script without spaces gives its characters, and "1,936" reads as "1936"."""
    return _WORD.findall(_THOUSANDS.sub("", text.lower()) if "," in text else text.lower())
