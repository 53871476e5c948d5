"""These phrases signal an operator or a property. A tier maps properties of equal priority to their phrases."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import product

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
