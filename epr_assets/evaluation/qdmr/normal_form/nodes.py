"""NEM rewrites a graph whose nodes are lists of tokens, some of which refer to other nodes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from epr_assets.evaluation.qdmr.normal_form.protection import Guard, is_protected


@dataclass(frozen=True)
class Word:
    """A word has a Penn Treebank `tag`, and a `head`, which is the position in the step of the word it depends on."""

    text: str
    lemma: str
    tag: str
    head: int
    modifies_noun: bool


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
