"""This module picks the best few of many scores, and breaks ties in a repeatable way."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epr_assets import hashing
from epr_assets.serving.example import Example
from epr_assets.serving.scopes import Scopes

Scores = NDArray[np.floating[Any]]
Positions = NDArray[np.intp]


class TieBreaker:
    """A tie breaker orders equal scores by a hash of the query and the candidate.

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
