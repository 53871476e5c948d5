"""Some phrases signal an operator, and so must not be pulled out of their step or cut in two."""

from collections.abc import Sequence
from typing import NamedTuple

AGGREGATE_WORDS = (
    *("highest", "largest", "lowest", "smallest", "maximum", "minimum", "max", "min", "sum", "total", "most"),
    *("longest", "biggest", "more", "last", "longer", "higher", "larger", "least", "shortest", "less", "first"),
    *("shorter", "lower", "fewer", "smaller"),
)
SUPERLATIVE_WORDS = ("highest", "largest", "most", "smallest", "lowest", "least", "longest", "shortest", "biggest")


class Guard(NamedTuple):
    """A guard keeps a phrase whole, and may also keep it joined to the word before it or the word after it."""

    words: tuple[str, ...]
    holds_previous: bool
    holds_next: bool


def _guards(phrases: str, *, previous: bool = False, following: bool = False) -> frozenset[Guard]:
    return frozenset(Guard(tuple(phrase.split()), previous, following) for phrase in phrases.split("|"))


GUARDS_OF = {
    "AGGREGATE": _guards("|".join(AGGREGATE_WORDS)) | _guards("number of|average|avg|mean|true|false", following=True),
    "COMPARATIVE": _guards("more|less|higher|larger|smaller|lower|at least|at most|equal|begin|same as|the same")
    | _guards(
        "same as|higher than|larger than|smaller than|lower than|more than|less than|contain|include|has|have"
        "|end with|ends with|start with|starts with|not|equal to|where",
        following=True,
    ),
    "SUPERLATIVE": _guards("|".join(SUPERLATIVE_WORDS)),
    "UNION": _guards("and|or|,", previous=True, following=True),
    "BOOLEAN": _guards("if|is|are", following=True) | _guards("any", previous=True),
    "DISCARD": _guards("besides|not in", following=True),
    "FILTER": _guards(
        "left|right|between|behind|in front|infront|next to|close|closer|closest|adjacent|that is|that are",
        previous=True,
        following=True,
    )
    | _guards("touch|reflect|cover|obscur|blocking|blocked|hidden|obstruct|near|next", previous=True),
}
_ALL_GUARDS = _guards("both|sum|difference|multiplication|division").union(
    _guards("for each|of both|in both|by both|sorted by|order by|ordered by", following=True), *GUARDS_OF.values()
)
_GUARDS_BY_FIRST_WORD = {
    first: frozenset(guard for guard in _ALL_GUARDS if guard.words[0] == first) for (first, *_), _, _ in _ALL_GUARDS
}


def is_protected(words: Sequence[str], span: range, waived: frozenset[Guard]) -> bool:
    # No phrase has more than two words, so only those that start this close to a border can matter.
    for start in {max(span.start - 1, 0), span.start, max(span.stop - 2, 0), span.stop - 1}:
        for guard in _GUARDS_BY_FIRST_WORD.get(words[start], frozenset()) - waived:
            stop = start + len(guard.words)
            if tuple(words[start:stop]) == guard.words and (
                (start, stop) == (span.start, span.stop)
                or start < span.start < stop
                or start < span.stop < stop
                or (guard.holds_previous and start == span.start > 0)
                or (guard.holds_next and stop == span.stop < len(words))
            ):
                return True
    return False
