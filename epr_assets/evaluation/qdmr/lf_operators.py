"""Reads one step for LF-EM: its operator, the property that refines it (such as `max`), and its arguments.

Cue phrases signal operators and properties. A tier maps properties of equal priority to their cue phrases.
"""

import re
from collections.abc import Collection, Iterable
from enum import Enum, auto
from functools import cache
from itertools import product

from epr_assets.evaluation.qdmr.steps import MalformedError

Phrases = tuple[str, ...]
Tier = dict[str, Phrases]


def joined(*parts: Phrases) -> Phrases:
    """Return every phrase that is made of one choice from each part."""
    return tuple(" ".join(choice) for choice in product(*parts))


UP = ("bigger", "higher", "larger", "longer")
DOWN = ("fewer", "lower", "shorter", "smaller")
MORE = ("more", "at least", "no less")
LESS = ("less", "at most", "no more")
TOP = ("most", "biggest", "highest", "largest", "longest")
BOTTOM = ("least", "fewest", "lowest", "shortest", "smallest")
EQUAL = ("equal", "equals", "same", "same as")

AGGREGATES: tuple[Tier, ...] = (
    {
        "max": (*UP, *MORE, *TOP, "max", "maximum", "last"),
        "min": (*DOWN, *LESS, *BOTTOM, "min", "minimum", "first", "earlier"),
    },
    {"avg": ("avg", "average", "mean")},
    {"count": ("count", "number of", "total number of"), "sum": ("sum", "total")},
)
SUPERLATIVES: Tier = {"max": TOP, "min": (*BOTTOM, "earliest")}
COMPARATIVES: Tier = {
    "equals": EQUAL,
    "more": (*MORE, *joined(UP, ("than",))),
    "less": (*LESS, *joined(DOWN, ("than",))),
}
NUMERIC: Tier = {
    f"{name}_{number[0]}": joined(words, (link,), number)
    for name, words, link in (
        ("equals", (*EQUAL, "is"), "to"),
        ("more_than", (*UP, *MORE), "than"),
        ("less_than", (*DOWN, *LESS), "than"),
    )
    for number in (("0", "zero"), ("1", "one"), ("2", "two"))
}
ARITHMETIC: Tier = {
    "sum": ("sum", "total"),
    "difference": ("difference", "decline"),
    "multiplication": ("multiplication", "multiply"),
    "division": ("division", "divide"),
}
TRUTH: Tier = {"true": ("true",), "false": ("false",)}

INTERSECTION = (*joined(("of", "in", "at", "by", "between", "for", "are"), ("both",)), "both of", "both")
DISCARD = ("besides", "discard", "not in", "not")
SORT = ("sort by", "sorted by", "order by", "ordered by")


def phrases_of(*tiers: Tier) -> Phrases:
    return tuple(phrase for tier in tiers for phrases in tier.values() for phrase in phrases)


def has(text: str, *phrases: str) -> bool:
    """Say whether any of the phrases occurs other than inside a longer word or number."""
    return any(phrase in text and _pattern(phrase).search(text) for phrase in phrases)


def first_present(text: str, phrases: Iterable[str]) -> str:
    return next(phrase for phrase in phrases if has(text, phrase))


@cache
def _pattern(phrase: str) -> re.Pattern[str]:
    before, after = ("[A-Za-z0-9]" if end.isdigit() else "[A-Za-z]" for end in (phrase[0], phrase[-1]))
    return re.compile(f"(?<!{before}){re.escape(phrase)}(?!{after})")


# A reference is all that follows a `#`, up to a space or another `#`. It must turn out to be a number.
REFERENCE = re.compile(r"#(?! |$)[^ #]*")


def references(text: str) -> list[str]:
    """Return the references as they are written, repeats included."""
    return REFERENCE.findall(text)


def text_after(step: str, reference: str) -> str:
    """Return what follows a reference, up to its next occurrence. As in the official scorer, `#1` occurs in `#12`."""
    return step.split(reference)[1]


class Operator(Enum):
    SELECT = auto()
    FILTER = auto()
    PROJECT = auto()
    AGGREGATE = auto()
    GROUP = auto()
    SUPERLATIVE = auto()
    COMPARATIVE = auto()
    UNION = auto()
    INTERSECTION = auto()
    DISCARD = auto()
    SORT = auto()
    BOOLEAN = auto()
    ARITHMETIC = auto()
    COMPARISON = auto()


_PRECEDENCE = (
    Operator.BOOLEAN,
    Operator.SUPERLATIVE,
    Operator.GROUP,
    Operator.COMPARATIVE,
    Operator.INTERSECTION,
    Operator.ARITHMETIC,
)
_AGGREGATE_CUES = joined(phrases_of(*AGGREGATES), ("#", "of #"))
_SUPERLATIVE_CUES = joined(("is", "are", "is the", "are the"), phrases_of(SUPERLATIVES))
_COMPARATIVE_CUES = (
    *phrases_of(COMPARATIVES),
    *("is", "are", "was", "has", "have", "contain", "contains", "include", "includes"),
    *joined(("start", "starts", "begin", "begins", "end", "ends"), ("with",)),
)
_ARITHMETIC_CUES = phrases_of(ARITHMETIC)


def operator_of(step: str) -> Operator:
    candidates = _candidates(step)
    for operator in _PRECEDENCE:
        if operator in candidates:
            return operator
    if len(candidates) > 1:
        candidates -= {Operator.PROJECT, Operator.FILTER}
    if len(candidates) != 1:
        raise MalformedError(f"no single operator fits {step!r}")
    return candidates.pop()


def _candidates(step: str) -> set[Operator]:
    n = len(references(step))
    opens = step.startswith("#")
    where = has(step, "where")
    bordered = bool(re.search(r"^#[0-9]+ |#[0-9]+$", step))
    arithmetic = step.removeprefix("the ").startswith(_ARITHMETIC_CUES)
    fits = {
        Operator.SELECT: n == 0,
        Operator.FILTER: 1 <= n <= 3 and opens,
        Operator.PROJECT: n == 1 and bool(re.search(" #[0-9]", step)),
        Operator.AGGREGATE: n == 1 and has(step, *_AGGREGATE_CUES),
        Operator.GROUP: n >= 1 and has(step, "for each"),
        Operator.SUPERLATIVE: n == 2 and opens and where and has(step, *_SUPERLATIVE_CUES),
        Operator.COMPARATIVE: n in (2, 3)
        and step.startswith(("#", "the #"))
        and where
        and has(step, *_COMPARATIVE_CUES),
        Operator.UNION: n >= 2 and bool(re.fullmatch("(?:[#0-9, ]|and|or)+", step)),
        Operator.INTERSECTION: n >= 2 and has(step, "both") and has(step, "and"),
        Operator.DISCARD: n in (1, 2) and bordered and has(step, *DISCARD),
        Operator.SORT: has(step, *SORT),
        Operator.BOOLEAN: step.lower().startswith(("if ", "is ", "are ", "did ")),
        Operator.ARITHMETIC: arithmetic and (n >= 2 or (n == 1 and has(step, "and"))),
        Operator.COMPARISON: n >= 2 and step.lower().startswith("which"),
    }
    return {operator for operator, fit in fits.items() if fit}


_TIERS: dict[Operator, tuple[Tier, ...]] = {
    Operator.AGGREGATE: AGGREGATES,
    Operator.GROUP: AGGREGATES,
    Operator.SUPERLATIVE: (SUPERLATIVES,),
    Operator.ARITHMETIC: (ARITHMETIC,),
    Operator.COMPARATIVE: (COMPARATIVES | NUMERIC,),
    Operator.COMPARISON: (*AGGREGATES, TRUTH),
    Operator.BOOLEAN: ({"equals": EQUAL} | NUMERIC,),
}
_CONNECTIVES: Tier = {"logical_and": ("both", "and"), "logical_or": ("either", "or")}
_OPERATOR_PHRASES = {
    Operator.GROUP: ("for each",),
    Operator.INTERSECTION: (*INTERSECTION, "and"),
    Operator.DISCARD: DISCARD,
    Operator.SORT: SORT,
}


def properties_of(step: str, operator: Operator) -> Tier:
    """Return the step's properties, each with all the phrases that can signal it."""
    step = step.lower()
    if operator is Operator.BOOLEAN and (binary := _binary_boolean(step)):
        return binary
    for tier in _TIERS.get(operator, ()):
        hits = [(name, len(phrase)) for name, cues in tier.items() for phrase in cues if has(step, phrase)]
        if hits:
            name, _ = max(hits, key=lambda hit: hit[1])
            return {name: tier[name]}
    if operator is Operator.COMPARISON:
        raise MalformedError(f"{step!r} does not say what it compares")
    return {}


def cue_words(operator: Operator, properties: Tier) -> set[str]:
    cues = (*_OPERATOR_PHRASES.get(operator, ()), *phrases_of(properties))
    return {word for phrase in cues for word in phrase.split()}


def _binary_boolean(step: str) -> Tier:
    found = references(step)
    if len(found) != 2:
        return {}
    for name, words in _CONNECTIVES.items():
        if all(has(step, word) for word in words):
            truth = "false" if has(step, "false") else "true"
            return {name: words, truth: TRUTH[truth]}
    opening = step.partition(found[0])[0]
    if any(cue in opening for cue in ("any", "is there", "there is", "there are")):
        return {"if_exist": ("any", "there")}
    return {}


def arguments_of(step: str, operator: Operator, properties: Collection[str]) -> dict[str, str]:
    found = references(step)
    match operator:
        case Operator.SELECT:
            return {"sub": step}
        case Operator.FILTER:
            return {"sub": found[0], "condition": text_after(step, found[0])}
        case Operator.PROJECT:
            return {"sub": found[0], "projection": REFERENCE.sub(" ", step)}
        case Operator.AGGREGATE | Operator.UNION | Operator.COMPARISON:
            return {"operand": _only_references(step)}
        case Operator.SUPERLATIVE:
            return {"sub": found[0], "attribute": found[1]}
        case Operator.COMPARATIVE:
            return {"sub": found[0], "attribute": found[1], "condition": text_after(step, found[1])}
        case Operator.GROUP:
            left, right = _cut(step, "for each")
            return {"value": _reference_or_last_word(left), "key": _reference_or_last_word(right)}
        case Operator.INTERSECTION:
            left, right = _cut(step, first_present(step, INTERSECTION))
            return {"projection": left, "intersection": _only_references(right)}
        case Operator.DISCARD:
            left, right = _cut(step, first_present(step, DISCARD))
            return {"sub": left, "exclude": right}
        case Operator.SORT:
            left, right = _cut(step, first_present(step, reversed(SORT)))
            return {"sub": left, "order": right}
        case Operator.ARITHMETIC:
            return _arithmetic(step, properties)
        case Operator.BOOLEAN:
            return _boolean(step, properties)


def _arithmetic(step: str, properties: Collection[str]) -> dict[str, str]:
    parts = re.split(",|and", step)
    if len(parts) == 2 and not properties:
        raise MalformedError(f"{step!r} names no calculation")
    if len(parts) == 2 and ("difference" in properties or "division" in properties):
        return {"left": _last_word(parts[0]), "right": _only_references(parts[1]) or parts[1]}
    return {"operand": _only_references(step)}


def _boolean(step: str, properties: Collection[str]) -> dict[str, str]:
    found = references(step)
    if "logical_and" in properties:
        return {"sub": _only_references(step)}
    if found and ("if_exist" in properties or step.split()[1].startswith("#")):
        return {"sub": found[0], "condition": text_after(step, found[0])}
    if len(found) == 1:
        return {"sub": found[0], "condition": REFERENCE.sub(" ", step)}
    return {"condition": step}


def _cut(step: str, phrase: str) -> list[str]:
    if step.count(phrase) != 1:
        raise MalformedError(f"{step!r} repeats {phrase!r}")
    return step.split(phrase)


def _only_references(text: str) -> str:
    return " ".join(references(text))


def _reference_or_last_word(text: str) -> str:
    found = references(text)
    return found[0] if found else _last_word(text)


def _last_word(text: str) -> str:
    if not text.strip():
        raise MalformedError("an argument is empty")
    return text.split()[-1]
