"""A pool with edits: corrections from a file, and on top of them what one process has added and removed.

The searcher's index is never changed. A search drops the hits that an edit hides, and scores the added examples apart.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from epr_assets.errors import EprError
from epr_assets.runtime.corrections import Corrections, content_id
from epr_assets.runtime.example import Example, Scopes
from epr_assets.runtime.searcher import Searcher, Vector

_SPARE_HITS = 2
"""An edited pool is searched this much deeper, so that a hidden hit seldom costs a second search."""


@dataclass(frozen=True)
class Removal:
    """The examples of one scope that have an input. None stands for any output, or any context."""

    input: str
    scope: str
    output: str | None = None
    context: str | None = None

    def covers(self, example: Example) -> bool:
        same = (example.input, example.scope) == (self.input, self.scope)
        return same and self.output in (None, example.output) and self.context in (None, example.context)


@dataclass(frozen=True)
class EditedPool:
    """The pool with its edits at one moment. An edit makes a new one, so searches need no lock."""

    base: "Base"
    corrections: Corrections = field(default_factory=Corrections)
    removals: Mapping[tuple[str, str], frozenset[Removal]] = field(default_factory=dict)
    own: Mapping[tuple[str, str], tuple[Example, ...]] = field(default_factory=dict)
    """What this process added. Like `removals`, it is listed by input and scope."""

    @cached_property
    def added(self) -> "_Added":
        """The corrections and additions that the index lacks. The first access encodes them."""
        corrected = (one for one in self.corrections.examples.values() if not self._is_removed(one))
        wanted = dict.fromkeys([*corrected, *(one for examples in self.own.values() for one in examples)])
        new = [one for one in wanted if not ((twin := self.base.twin(one)) and self._shows(twin))]
        return _Added(new, self.base.vectors(new))

    @property
    def has_context(self) -> bool:
        return self.base.has_context or self.added.has_context

    @property
    def scopes(self) -> set[str]:
        return self.base.scopes | {one.scope for one in self.added.examples}

    def edited(self, removals: Iterable[Removal], additions: Iterable[Example] = ()) -> Self:
        """Return the pool after the removals, and then the additions."""
        removed, own = dict(self.removals), dict(self.own)
        for removal in removals:
            place = (removal.input, removal.scope)
            removed[place] = removed.get(place, frozenset()) | {removal}
            own[place] = tuple(one for one in own.get(place, ()) if not removal.covers(one))
        for one in additions:
            place = (one.input, one.scope)
            own[place] = tuple(dict.fromkeys([*own.get(place, ()), one]))
        return replace(self, removals=removed, own=own)

    def search(self, queries: Sequence[Example], k: int, min_score: float = -math.inf) -> list[list[Example]]:
        """Return each query's k best examples with their scores, best first."""
        if not (queries and k):
            return [[] for _ in queries]
        pairs = zip(queries, self.base.searcher.embed_queries(queries), strict=True)
        found = (self._best(query, vector, k) for query, vector in pairs)
        return [[replace(one, score=score) for one, score in hits if score >= min_score] for hits in found]

    def with_input(self, text: str, scope: str) -> list[Example]:
        """Return the examples that are served with this input, in exactly this scope."""
        corrected = (one for one in self.corrections.examples.values() if one.input == text and one.scope == scope)
        rows = filter(self._shows, [*self.base.with_input(text, scope), *corrected])
        return list(dict.fromkeys([*rows, *self.own.get((text, scope), ())]))

    def correction_for(self, query: Example) -> Example | None:
        """Return the correction of this very input and context, if its scope sees one that nothing was masked in."""
        found = self._correction(query)
        return found if found and (found.input, found.context) == (query.input, query.context) else None

    def find(self, example_id: str) -> Example | None:
        """Return the example with this id, unless it has been removed. The first call hashes the whole pool."""
        wanted = content_id(example_id)
        if (row := self.base.by_id.get(wanted)) and self._shows(row):
            return row
        return next((one for one in self.added.examples if content_id(one.id) == wanted), None)

    def searcher(self) -> Searcher:
        """Return a searcher over the edited pool, which holds nothing of the removed examples."""
        searcher = self.base.searcher
        kept = list(filter(self._shows, searcher.pool)) if self._can_hide else searcher.pool
        if len(kept) == len(searcher.pool) and not self.added.examples:
            return searcher
        if not (pool := [*kept, *self.added.examples]):
            raise EprError("Every example has been removed, so there is nothing to save. Add one first.")
        return searcher.over(pool)

    @property
    def _can_hide(self) -> bool:
        return bool(self.corrections or self.removals)

    def _shows(self, row: Example) -> bool:
        return not (self.corrections.hides(row) or self._is_removed(row))

    def _is_removed(self, row: Example) -> bool:
        removals = self.removals.get((row.input, row.scope))
        return removals is not None and any(removal.covers(row) for removal in removals)

    def _correction(self, query: Example) -> Example | None:
        found = self.corrections.of(query)
        # A shared correction yields to the scope's own row for that input.
        if not found and query.scope and (shared := self.corrections.of(replace(query, scope=""))):
            own_rows = self.with_input(query.input, query.scope)
            found = None if any(row.context == query.context for row in own_rows) else shared
        return found if found and not self._is_removed(found) else None

    def _best(self, query: Example, vector: Vector, k: int) -> list[tuple[Example, float]]:
        """An added example wins a tie, and the correction of this very input comes first, with the best score."""
        indexed = self._indexed_hits(query, vector, k)
        added = self.added.best(query.scope, vector, k, indexed[k - 1][1] if len(indexed) >= k else -math.inf)
        hits = sorted([*added, *indexed], key=lambda hit: -hit[1])[:k]
        if self.corrections and (correction := self._correction(query)):
            hits = [(correction, hits[0][1]), *(hit for hit in hits if hit[0] != correction)][:k]
        return hits

    def _indexed_hits(self, query: Example, vector: Vector, k: int) -> list[tuple[Example, float]]:
        """Search the index ever deeper, until k hits are left that no edit hides."""
        searcher, depth = self.base.searcher, k + _SPARE_HITS * self._can_hide
        while True:
            hits = [(searcher.pool[at], score) for at, score in searcher.rank(query, vector, depth)]
            left = [hit for hit in hits if self._shows(hit[0])] if self._can_hide else hits
            if len(left) >= k or len(hits) < depth:
                return left
            depth *= 4


class Base:
    """A searcher, with what all its edited pools share: look-ups in its pool, and the vectors of added examples."""

    def __init__(self, searcher: Searcher) -> None:
        self.searcher, pool = searcher, searcher.pool
        self.has_context = any(one.context for one in pool)
        self.scopes = {one.scope for one in pool}
        # In a large pool, sorted hashes take a tenth of a dictionary's memory.
        hashes = np.fromiter((hash((one.input, one.scope)) for one in pool), np.int64, len(pool))
        self._by_hash = np.argsort(hashes)
        self._hashes = hashes[self._by_hash]
        self._vectors: dict[Example, Vector] = {}
        self._twins: dict[Example, Example | None] = {}

    @cached_property
    def by_id(self) -> dict[str, Example]:
        return {content_id(row.id): row for row in self.searcher.pool}

    @cached_property
    def _by_origin(self) -> Mapping[str, list[Example]]:
        rows = defaultdict[str, list[Example]](list)
        for row in self.searcher.pool:
            if row.origin:
                rows[row.origin].append(row)
        return rows

    def with_input(self, text: str, scope: str) -> list[Example]:
        key = hash((text, scope))
        positions = self._by_hash[self._hashes.searchsorted(key) : self._hashes.searchsorted(key, "right")]
        rows = (self.searcher.pool[at] for at in positions.tolist())
        return [row for row in rows if (row.input, row.scope) == (text, scope)]

    def replaced_by(self, example: Example, others: Iterable[Example] = ()) -> list[Example]:
        """Return the pool's rows, and any of the `others`, that answer the same question as an example."""
        rows = [*self.with_input(example.input, example.scope), *self._by_origin.get(example.origin, ()), *others]
        return [row for row in rows if set(row.question_keys) & set(example.question_keys)]

    def twin(self, example: Example) -> Example | None:
        """Return the pool's row that equals an added example, as it does once a champion has learnt it."""
        if example not in self._twins:
            rows = self.with_input(example.input, example.scope)
            self._twins[example] = next((row for row in rows if row == example), None)
        return self._twins[example]

    def vectors(self, examples: Sequence[Example]) -> list[Vector]:
        """Return the vectors of examples from outside the pool. Each is encoded once."""
        if new := [one for one in examples if one not in self._vectors]:
            for one, vector in zip(new, self.searcher.embed_examples(new), strict=True):
                self._vectors[one] = vector if isinstance(vector, np.ndarray) else _as_arrays(vector)
        return [self._vectors[one] for one in examples]


def _as_arrays(weights: Mapping[str, float]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return BM25's weights by word as the words' hashes and the weights, which are quick to join."""
    return np.fromiter(map(hash, weights), np.int64), np.fromiter(weights.values(), np.float64)


class _Added:
    """The added examples, scored against a query in one step: dense vectors as a matrix, word weights by word."""

    def __init__(self, examples: Sequence[Example], vectors: Sequence[Vector]) -> None:
        self.examples, self.has_context = examples, any(one.context for one in examples)
        self._scopes = Scopes(examples)
        self._matrix = np.array(vectors) if vectors and isinstance(vectors[0], np.ndarray) else None
        if vectors and self._matrix is None:
            words, weights = map(np.concatenate, zip(*vectors, strict=True))
            order = np.argsort(words)
            holders = np.arange(len(vectors)).repeat([len(own) for own, _ in vectors])
            self._weights, self._holders = weights[order], holders[order]
            distinct, starts = np.unique(words[order], return_index=True)
            spans = map(slice, starts.tolist(), [*starts[1:].tolist(), None])
            self._spans = dict(zip(distinct.tolist(), spans, strict=False))

    def best(self, scope: str, vector: Vector, k: int, floor: float) -> list[tuple[Example, float]]:
        """Return the k best that a scope sees and that score at least `floor`. The latest wins a tie."""
        if not self.examples:
            return []
        scores = self._word_scores(vector) if self._matrix is None else self._matrix @ vector
        if not len(kept := (scores >= floor).nonzero()[0][::-1]):
            return []
        kept = kept[self._scopes.visible(scope)[kept]]
        return [(self.examples[at], float(scores[at])) for at in kept[np.argsort(-scores[kept], kind="stable")[:k]]]

    def _word_scores(self, counts: Mapping[str, int]) -> NDArray[Any]:
        spans = [span for word, count in counts.items() if (span := self._spans.get(hash(word))) for _ in range(count)]
        if not spans:
            return np.zeros(len(self.examples))
        holders = np.concatenate([self._holders[span] for span in spans])
        weights = np.concatenate([self._weights[span] for span in spans])
        return np.bincount(holders, weights, len(self.examples))
