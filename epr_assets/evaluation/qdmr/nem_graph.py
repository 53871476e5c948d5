"""The graph that NEM's rules rewrite, whose nodes are lists of words and references to other nodes.

Guards stop a rule from cutting a phrase that signals an operator, or pulling it out of its step.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from epr_assets.evaluation.qdmr.nem_tagger import Word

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


class Token(NamedTuple):
    """A token is a word or, if it has a `target`, a reference to a node. It covers positions `first` to `last`."""

    text: str
    lemma: str
    tag: str
    first: int
    last: int
    target: int | None = None


class Call(NamedTuple):
    """A call, written `operator[variant](arguments)`, is what a node means. A node that has one is closed to rules."""

    operator: str
    variant: str | None
    arguments: tuple[int, ...]


@dataclass
class Node:
    step: Sequence[Word]
    tokens: list[Token]
    call: Call | None = None

    def uses(self) -> list[int]:
        return [token.target for token in self.tokens if token.target is not None]


def reference(target: int, first: int, last: int) -> Token:
    return Token(f"#{target}", f"@@{target}@@", "NNS", first, last, target)


@dataclass
class Editor:
    """A rule uses an editor to extract parts of a node, or to close it as a call.

    `nodes` is the whole graph, whose first node is number 1. If `guarded`, phrases that signal an operator stay whole.
    """

    nodes: list[Node]
    node: Node
    guarded: bool

    def protects(self, span: range, waived: frozenset[Guard] = frozenset()) -> bool:
        return self.guarded and is_protected([token.text for token in self.node.tokens], span, waived)

    def extract(self, spans: Iterable[range]) -> list[int]:
        """Move each span that is not refused to a node of its own, and return those nodes' numbers."""
        allowed = [span for span in spans if not self._refuses(span)]
        return self._move(allowed) if allowed else []

    def close(
        self, operator: str, spans: Sequence[range], variant: str | None = None, waived: frozenset[Guard] = frozenset()
    ) -> None:
        if not any(self._refuses(span, waived) for span in spans):
            self.node.call = Call(operator, variant, tuple(self._move(spans)))

    def _refuses(self, span: range, waived: frozenset[Guard] = frozenset()) -> bool:
        return len(span) in (0, len(self.node.tokens)) or self.protects(span, waived)

    def _move(self, spans: Sequence[range]) -> list[int]:
        tokens = self.node.tokens
        targets = []
        left_behind: dict[int, Token] = {}
        for span in spans:
            moved = tokens[span.start : span.stop]
            target = moved[0].target if len(moved) == 1 else None
            if target is None:
                self.nodes.append(Node(self.node.step, moved))
                target = len(self.nodes)
            targets.append(target)
            left_behind[span.start] = reference(target, moved[0].first, moved[-1].last)
        gone = {index for span in spans for index in span} - left_behind.keys()
        self.node.tokens = [left_behind.get(index, token) for index, token in enumerate(tokens) if index not in gone]
        return targets
