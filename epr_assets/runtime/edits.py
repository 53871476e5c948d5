"""Additions and removals lie over a searcher that stays as it is, so an edit costs the same in any size of pool."""

import copy
import heapq
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from epr_assets.errors import EprError
from epr_assets.runtime.example import Example, sees
from epr_assets.runtime.searcher import Searcher, Vector


@dataclass(frozen=True)
class Removal:
    """This names the examples of one scope that have an input. None stands for any output, or any context."""

    input: str
    scope: str
    output: str | None = None
    context: str | None = None

    def covers(self, example: Example) -> bool:
        same = (example.input, example.scope) == (self.input, self.scope)
        return same and self.output in (None, example.output) and self.context in (None, example.context)


class EditedPool:
    """Any thread may search at any time, and sees each edit whole or not at all. Only one at a time may edit."""

    def __init__(self, searcher: Searcher) -> None:
        self._searcher, self._lock = searcher, threading.Lock()
        self.has_context = any(one.context for one in searcher.pool)
        # In a large pool, sorted hashes take a tenth of a dictionary's memory.
        hashes = np.fromiter((hash((one.input, one.scope)) for one in searcher.pool), np.int64, len(searcher.pool))
        self._by_hash = np.argsort(hashes)
        self._hashes = hashes[self._by_hash]
        self._hidden: set[int] = set()
        self._vectors: dict[Example, Vector] = {}
        # What was asked for is kept apart from what it changed, since another searcher has another pool.
        self._removals: set[Removal] = set()
        self._additions: dict[tuple[str, str], list[Example]] = {}

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._lock, twin._hidden, twin._vectors = threading.Lock(), set(self._hidden), dict(self._vectors)
        twin._removals, twin._additions = set(self._removals), dict(self._additions)
        return twin

    def moved_to(self, other: "EditedPool") -> "EditedPool":
        """Give the other pool with these edits."""
        moved = other.copy()
        moved.edit(self._removals, [example for examples in self._additions.values() for example in examples])
        return moved

    def edit(self, removals: Iterable[Removal], additions: Sequence[Example]) -> int:
        """Remove, then add what is not there yet. Return how many examples were removed."""
        pool, removals, additions = self._searcher.pool, list(removals), list(dict.fromkeys(additions))
        hidden = {at for removal in removals for at in self._positions(removal) if removal.covers(pool[at])}
        dropped = {one for removal in removals for one in self._added(removal) if removal.covers(one)}
        new = [one for one in additions if all(at in hidden or pool[at] != one for at in self._positions(one))]
        vectors = self._searcher.embed_examples(new) if new else []
        with self._lock:
            self._hidden |= hidden
            count = len(hidden) + sum(self._vectors.pop(one, None) is not None for one in dropped)
            self._vectors.update(zip(new, vectors, strict=True))
            self.has_context |= any(one.context for one in new)
        self._removals.update(removals)
        for one in dropped:
            self._additions[one.input, one.scope] = [other for other in self._added(one) if other != one]
        for one in additions:
            self._additions[one.input, one.scope] = list(dict.fromkeys([*self._added(one), one]))
        return count

    def search(self, queries: Sequence[Example], k: int, min_score: float) -> list[list[Example]]:
        """Give each query's k best examples with their scores, best first. An addition wins a tie."""
        if not (queries and k):
            return [[] for _ in queries]
        with self._lock:
            hidden, added = set(self._hidden), list(self._vectors.items())
        found = []
        for query, vector in zip(queries, self._searcher.embed_queries(queries), strict=True):
            seen = [(one, own) for one, own in reversed(added) if sees(query.scope, one)]
            scores = self._searcher.scores(vector, [own for _, own in seen]) if seen else []
            hits = [*zip((one for one, _ in seen), scores, strict=True), *self._left(query, vector, k, hidden)]
            best = heapq.nlargest(k, hits, key=lambda hit: hit[1])
            found.append([replace(one, score=score) for one, score in best if score >= min_score])
        return found

    def searcher(self) -> Searcher:
        """Give a searcher over the pool as it is now, which holds nothing of the removed examples."""
        with self._lock:
            hidden, added = set(self._hidden), list(self._vectors)
        if not (hidden or added):
            return self._searcher
        if not (pool := [one for at, one in enumerate(self._searcher.pool) if at not in hidden] + added):
            raise EprError("Every example has been removed, so there is nothing to save. Add one first.")
        return self._searcher.over(pool)

    def _left(self, query: Example, vector: Vector, k: int, hidden: set[int]) -> list[tuple[Example, float]]:
        """Search ever deeper, until k hits are left that have not been removed."""
        depth = k + min(k, len(hidden))
        while True:
            hits = self._searcher.rank(query, vector, depth)
            left = [(self._searcher.pool[at], score) for at, score in hits if at not in hidden]
            if len(left) >= k or len(hits) < depth:
                return left
            depth *= 4

    def _positions(self, like: Example | Removal) -> list[int]:
        """Find the searcher's examples that are still there and may have this input and scope."""
        key = hash((like.input, like.scope))
        same = self._by_hash[self._hashes.searchsorted(key) : self._hashes.searchsorted(key, "right")]
        return [at for at in same.tolist() if at not in self._hidden]

    def _added(self, like: Example | Removal) -> list[Example]:
        return self._additions.get((like.input, like.scope), [])
