"""A searcher is the interface through which a retriever finds pool examples."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from epr_assets.serving.example import Example

Hits = list[tuple[int, float]]
"""Hits are pool positions with their scores, and the best comes first."""

Vector = Any
"""A score is the inner product of two vectors. Each kind of searcher has its own: an array, or weights by word."""


class Searcher(ABC):
    """A searcher never changes once it is built, so threads can share one."""

    kind: str
    pool: Sequence[Example]

    def search(self, queries: Sequence[Example], k: int) -> list[Hits]:
        return [self.rank(query, vector, k) for query, vector in zip(queries, self.embed_queries(queries), strict=True)]

    def top(self, query: Example, k: int) -> list[Example]:
        """Return the k best examples for one query. Prompts use this because an encoder's rounding varies by batch."""
        return [replace(self.pool[position], score=score) for position, score in self.search([query], k)[0]]

    @abstractmethod
    def embed_queries(self, queries: Sequence[Example]) -> list[Vector]: ...

    @abstractmethod
    def embed_examples(self, examples: Sequence[Example]) -> list[Vector]:
        """Give examples from outside the pool vectors whose scores compare with the pool's."""

    @abstractmethod
    def rank(self, query: Example, vector: Vector, k: int) -> Hits:
        """Find the k best among the pool examples that the query's scope sees."""

    @abstractmethod
    def scores(self, query: Vector, examples: Sequence[Vector]) -> list[float]: ...

    @abstractmethod
    def over(self, pool: Sequence[Example]) -> "Searcher":
        """Return a searcher that works in the same way over another pool."""

    @abstractmethod
    def save(self, folder: Path) -> dict[str, object]:
        """Write what cannot be rebuilt from the pool, and return the options that are saved with it."""
