"""A pool with edits: corrections from a file, and on top of them what one process has added and removed.

The searcher's index is never changed. A search drops the hits that an edit hides, and scores the added examples apart.
"""

import copy
import logging
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from epr_assets.errors import EprError
from epr_assets.runtime.corrections import Corrections, CorrectionsFile, content_id
from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import Searcher, Vector

_SPARE_HITS = 2
"""An edited pool is searched this much deeper, so that a hidden hit seldom costs a second search."""

log = logging.getLogger(__name__)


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


class EditedPool:
    """Any thread may search at any time, and sees each edit whole or not at all."""

    def __init__(self, searcher: Searcher) -> None:
        self._view, self._lock = _View(_Base(searcher)), threading.Lock()
        self.file: CorrectionsFile | None = None

    def follow(self, file: CorrectionsFile) -> None:
        """Apply a corrections file from now on, as it is at each search."""
        self.file = file
        self._now().prepare()

    def copy(self) -> "EditedPool":
        """Return the pool as it is now, in constant time. The copy follows no file."""
        twin = copy.copy(self)
        twin._view, twin._lock, twin.file = self._now(), threading.Lock(), None
        return twin

    def moved_to(self, other: "EditedPool") -> "EditedPool":
        """Return the other pool's searcher with these edits and this corrections file."""
        moved = self.copy()
        moved._view, moved.file = replace(moved._view, base=other._view.base), self.file
        moved._view.prepare()
        return moved

    @property
    def has_context(self) -> bool:
        view = self._now()
        return view.base.has_context or view.added.has_context

    @property
    def scopes(self) -> set[str]:
        view = self._now()
        return view.base.scopes | set(view.added.scopes)

    def edit(self, removals: Iterable[Removal], additions: Sequence[Example]) -> int:
        """Remove, then add, in this process alone. Return how many examples were removed."""
        self._now().base.vectors(additions)
        with self._lock:
            view, gone = self._view, set[Example]()
            removed, own = dict(view.removals), dict(view.own)
            for removal in removals:
                place = (removal.input, removal.scope)
                gone.update(filter(removal.covers, view.with_input(*place)))
                removed[place] = removed.get(place, frozenset()) | {removal}
                own[place] = tuple(one for one in own.get(place, ()) if not removal.covers(one))
            for one in additions:
                own[one.input, one.scope] = tuple(dict.fromkeys([*own.get((one.input, one.scope), ()), one]))
            self._view = replace(view, removals=removed, own=own)
        return len(gone)

    def search(self, queries: Sequence[Example], k: int, min_score: float) -> list[list[Example]]:
        """Return each query's k best examples with their scores, best first."""
        if not (queries and k):
            return [[] for _ in queries]
        view = self._now()
        pairs = zip(queries, view.base.searcher.embed_queries(queries), strict=True)
        return [[replace(one, score=at) for one, at in view.best(*pair, k) if at >= min_score] for pair in pairs]

    def correct(self, example: Example) -> None:
        """Write a correction to the file that the pool follows. It is encoded first, so a failure writes nothing."""
        self._now().base.vectors([example])
        self._followed().add(example, self.replaced_by(example, added=False))
        self._now().prepare()

    def replaced_by(self, example: Example, added: bool = True) -> list[Example]:
        """Return the pool's rows that answer the same question, and the `added` examples that do."""
        view = self._now()
        rows = [*view.base.with_input(example.input, example.scope), *view.base.by_origin.get(example.origin, ())]
        rows += view.added.examples if added else ()
        return [row for row in rows if set(row.question_keys) & set(example.question_keys)]

    def remove(self, example_id: str) -> None:
        """Write a removal to the file that the pool follows."""
        self._followed().remove(example_id)
        self._now().prepare()

    def correction_for(self, query: Example) -> Example | None:
        """Return the correction of this very input and context, if its scope sees one that nothing was masked in."""
        found = self._now().correction_for(query)
        return found if found and (found.input, found.context) == (query.input, query.context) else None

    def find(self, example_id: str) -> Example | None:
        """Return the example with this id, unless it has been removed. The first call hashes the whole pool."""
        view, wanted = self._now(), content_id(example_id)
        if (row := view.base.by_id.get(wanted)) and view.shows(row):
            return row
        return next((one for one in view.added.examples if content_id(one.id) == wanted), None)

    def searcher(self) -> Searcher:
        """Return a searcher over the pool as it is now, which holds nothing of the removed examples."""
        view = self._now()
        searcher = view.base.searcher
        kept = [row for row in searcher.pool if view.shows(row)] if view.can_hide else searcher.pool
        if len(kept) == len(searcher.pool) and not view.added.examples:
            return searcher
        if not (pool := [*kept, *view.added.examples]):
            raise EprError("Every example has been removed, so there is nothing to save. Add one first.")
        return searcher.over(pool)

    def _followed(self) -> CorrectionsFile:
        if not self.file:
            raise EprError("This retriever has no corrections file. Load it from models:/epr-NAME@champion.")
        return self.file

    def _now(self) -> "_View":
        with self._lock:
            if self.file and (corrections := self.file.current()) is not self._view.corrections:
                if corrections.unreadable and corrections.unreadable != self._view.corrections.unreadable:
                    log.warning("Line %s of %s is not a correction.", corrections.unreadable[-1], self.file.path)
                self._view = replace(self._view, corrections=corrections)
            return self._view


class _Base:
    """A searcher, with what all views of it share: look-ups in its pool, and the vectors of added examples."""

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
    def by_origin(self) -> Mapping[str, list[Example]]:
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

    def twin(self, example: Example) -> Example | None:
        """Return the pool's row that equals an added example, as it does once a champion has learnt it."""
        if example not in self._twins:
            rows = self.with_input(example.input, example.scope)
            self._twins[example] = next((row for row in rows if row == example), None)
        return self._twins[example]

    def vectors(self, examples: Sequence[Example]) -> list[Vector]:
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
        self.scopes = {"": 0}
        self._owners = np.array([self.scopes.setdefault(one.scope, len(self.scopes)) for one in examples])
        self._matrix = np.array(vectors) if vectors and isinstance(vectors[0], np.ndarray) else None
        if vectors and self._matrix is None:
            words, weights = map(np.concatenate, zip(*vectors, strict=True))
            order = np.argsort(words)
            holders = np.arange(len(vectors)).repeat([len(own) for own, _ in vectors])
            self._weights, self._holders = weights[order], holders[order]
            distinct, starts = np.unique(words[order], return_index=True)
            self._spans = dict(
                zip(distinct.tolist(), map(slice, starts.tolist(), [*starts[1:].tolist(), None]), strict=False)
            )

    def best(self, scope: str, vector: Vector, k: int, floor: float) -> list[tuple[Example, float]]:
        """Return the k best that a scope sees and that score at least `floor`. The latest wins a tie."""
        if not self.examples:
            return []
        scores = self._word_scores(vector) if self._matrix is None else self._matrix @ vector
        if not len(kept := (scores >= floor).nonzero()[0][::-1]):
            return []
        kept = kept[(self._owners[kept] == 0) | (self._owners[kept] == self.scopes.get(scope, 0))]
        return [(self.examples[at], float(scores[at])) for at in kept[np.argsort(-scores[kept], kind="stable")[:k]]]

    def _word_scores(self, counts: Mapping[str, int]) -> NDArray[Any]:
        spans = [span for word, count in counts.items() if (span := self._spans.get(hash(word))) for _ in range(count)]
        if not spans:
            return np.zeros(len(self.examples))
        holders, weights = (
            np.concatenate([column[span] for span in spans]) for column in (self._holders, self._weights)
        )
        return np.bincount(holders, weights, len(self.examples))


@dataclass(frozen=True)
class _View:
    """One state of an edited pool. It never changes, so searches need no lock."""

    base: _Base
    corrections: Corrections = field(default_factory=Corrections)
    removals: Mapping[tuple[str, str], frozenset[Removal]] = field(default_factory=dict)
    own: Mapping[tuple[str, str], tuple[Example, ...]] = field(default_factory=dict)
    """What this process added. Like `removals`, it is listed by input and scope."""

    @property
    def can_hide(self) -> bool:
        return bool(self.corrections or self.removals)

    @cached_property
    def added(self) -> _Added:
        corrected = (one for one in self.corrections.examples.values() if not self._is_removed(one))
        wanted = dict.fromkeys([*corrected, *(one for examples in self.own.values() for one in examples)])
        new = [one for one in wanted if not ((twin := self.base.twin(one)) and self.shows(twin))]
        return _Added(new, self.base.vectors(new))

    def prepare(self) -> None:
        """Encode the added examples now, so that no request waits for them."""
        _ = self.added

    def shows(self, row: Example) -> bool:
        return not (self.corrections.hides(row) or self._is_removed(row))

    def with_input(self, text: str, scope: str) -> list[Example]:
        corrected = (one for one in self.corrections.examples.values() if one.input == text and one.scope == scope)
        rows = filter(self.shows, [*self.base.with_input(text, scope), *corrected])
        return list(dict.fromkeys([*rows, *self.own.get((text, scope), ())]))

    def correction_for(self, query: Example) -> Example | None:
        found = self.corrections.of(query)
        # A shared correction yields to the scope's own row for that input.
        if not found and query.scope and (shared := self.corrections.of(replace(query, scope=""))):
            own_rows = self.with_input(query.input, query.scope)
            found = None if any(row.context == query.context for row in own_rows) else shared
        return found if found and not self._is_removed(found) else None

    def best(self, query: Example, vector: Vector, k: int) -> list[tuple[Example, float]]:
        """An added example wins a tie, and the correction of this very input comes first, with the best score."""
        left = self._left(query, vector, k)
        added = self.added.best(query.scope, vector, k, left[k - 1][1] if len(left) >= k else -np.inf)
        hits = sorted([*added, *left], key=lambda hit: -hit[1])[:k]
        if self.corrections and (correction := self.correction_for(query)):
            hits = [(correction, hits[0][1]), *(hit for hit in hits if hit[0] != correction)][:k]
        return hits

    def _left(self, query: Example, vector: Vector, k: int) -> list[tuple[Example, float]]:
        """Search the index ever deeper, until k hits are left that no edit hides."""
        searcher, depth = self.base.searcher, k + _SPARE_HITS * self.can_hide
        while True:
            hits = [(searcher.pool[at], score) for at, score in searcher.rank(query, vector, depth)]
            left = [hit for hit in hits if self.shows(hit[0])] if self.can_hide else hits
            if len(left) >= k or len(hits) < depth:
                return left
            depth *= 4

    def _is_removed(self, row: Example) -> bool:
        return bool(self.removals) and any(
            removal.covers(row) for removal in self.removals.get((row.input, row.scope), ())
        )
