"""The interface through which a retriever finds pool examples, and the rule that breaks ties between them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epr_assets import hashing
from epr_assets.runtime.example import Example, Scopes

Hits = list[tuple[int, float]]
"""Pool positions with their scores, best first."""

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
        """Return vectors for examples from outside the pool, whose scores compare with the pool's."""

    @abstractmethod
    def rank(self, query: Example, vector: Vector, k: int) -> Hits:
        """Find the k best among the pool examples that the query's scope sees."""

    @abstractmethod
    def over(self, pool: Sequence[Example]) -> "Searcher":
        """Return a searcher that works in the same way over another pool."""

    @abstractmethod
    def save(self, folder: Path) -> dict[str, object]:
        """Write what cannot be rebuilt from the pool, and return the options that are saved with it."""


Scores = NDArray[np.floating[Any]]
Positions = NDArray[np.intp]


class TieBreaker:
    """Orders equal scores by a hash of the query and the candidate.

    Pool order would hand every query the same few of many equal candidates, and would change as rows are added.
    """

    def __init__(self, pool: Sequence[Example]) -> None:
        self._keys = np.array([hashing.number(example.id) for example in pool], dtype=np.uint64)
        self._scopes = Scopes(pool)

    def top_in_scope(self, query: str, scores: Scores, k: int, scope: str) -> Positions:
        """Return the positions of the k best that an input of this scope sees. `scores` covers the whole pool."""
        if (visible := self._scopes.visible(scope)).all():
            return self.top(query, scores, k)
        return self.top(query, scores[visible], k, np.flatnonzero(visible))

    def top(self, query: str, scores: Scores, k: int, among: Positions | None = None) -> Positions:
        """Return the pool positions of the k best, best first. `scores` covers `among`, or else the whole pool."""
        kept = np.arange(len(scores)) if k >= len(scores) else np.flatnonzero(scores >= _kth_best(scores, k))
        positions = kept if among is None else among[kept]
        order = np.lexsort((self._draws(query, positions), -scores[kept]))
        return positions[order[:k]]

    def _draws(self, query: str, positions: Positions) -> NDArray[np.uint64]:
        mixed: NDArray[np.uint64] = self._keys[positions] ^ np.uint64(hashing.number(query))
        mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        return mixed ^ (mixed >> np.uint64(29))


def _kth_best(scores: Scores, k: int) -> Any:
    return np.partition(scores, len(scores) - k)[len(scores) - k]
