"""An example is an input with its output. An input sees the examples of its own scope, and the shared ones."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from epr_assets import hashing
from epr_assets.files import read_rows, write_rows

_FIELDS = ("input", "output", "context", "occurrence", "scope")


@dataclass(frozen=True)
class Example:
    """A query is an example whose output is empty."""

    input: str
    output: str = ""
    context: str = ""
    occurrence: int = 0
    scope: str = ""
    """This names the customer or group that an example belongs to. One without a scope belongs to all."""
    score: float = field(default=0.0, compare=False, repr=False)
    """On a searcher's hit, this says how well it matches the query. The hit still equals its example in the pool."""
    group: str = field(default="", compare=False, repr=False)
    """Examples that are not independent, such as the turns of one conversation, share a group."""
    line: int = field(default=0, compare=False, repr=False)
    """The line or row of the user's file that the example was read from, counted from 1. Elsewhere it is 0."""

    @cached_property
    def id(self) -> str:
        scope = [self.scope] if self.scope else []
        return f"{hashing.fingerprint(self.input, self.output, self.context, *scope)}-{self.occurrence}"

    @property
    def input_text(self) -> str:
        """Return the part of an example that a retriever may read of a query: its input and its context."""
        return f"{self.input}\n{self.context}" if self.context else self.input

    @property
    def pair_text(self) -> str:
        return f"{self.input_text}\t{self.output}"

    def as_query(self) -> "Example":
        return Example(self.input, context=self.context, scope=self.scope)


def trim(text: str) -> str:
    """Remove the space around a text. One of several lines keeps its first line's indent, as the others keep theirs."""
    return drop_blank_start(text).rstrip() if "\n" in text.strip() else text.strip()


def drop_blank_start(text: str) -> str:
    return re.sub(r"\A\s*\n", "", text)


def number_repeats(examples: Iterable[Example]) -> list[Example]:
    """Count up the occurrences of identical examples, so that each has an id of its own."""
    seen: Counter[Example] = Counter()
    numbered = []
    for example in examples:
        numbered.append(replace(example, occurrence=seen[example]) if seen[example] else example)
        seen[example] += 1
    return numbered


def write_examples(path: Path, examples: Sequence[Example]) -> None:
    write_rows(path, [{"id": example.id} | {name: getattr(example, name) for name in _FIELDS} for example in examples])


def read_examples(path: Path) -> list[Example]:
    return [Example(**{name: row[name] for name in _FIELDS if name in row}) for row in read_rows(path)]


def sees(scope: str, example: Example) -> bool:
    return example.scope in ("", scope)


class Scopes:
    """This applies `sees` to a whole pool at once."""

    def __init__(self, pool: Sequence[Example]) -> None:
        self._numbers = {"": 0}
        numbers = (self._numbers.setdefault(example.scope, len(self._numbers)) for example in pool)
        self._owners = np.fromiter(numbers, np.int32, len(pool))

    def visible(self, scope: str) -> NDArray[np.bool_]:
        """Tell for each pool example whether an input of this scope sees it."""
        mask: NDArray[np.bool_] = (self._owners == 0) | (self._owners == self._numbers.get(scope, 0))
        return mask
