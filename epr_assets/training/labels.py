"""Finds each training query's candidates in the pool, and picks its positives and hard negatives among them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from epr_assets import hashing
from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import Scores, TieBreaker


@dataclass(frozen=True)
class Label:
    """A query with its positives and hard negatives, all as positions in the pool."""

    query: int
    positives: list[int]
    """The best comes first."""
    negatives: list[int]
    """The worst comes first."""


@dataclass(frozen=True)
class CandidateSet:
    """A query with its scored candidates. Examples are named by position: the pool's first, then the holdout's."""

    query: int
    candidates: list[int]
    scores: list[float]


def choose_queries(pool: int, holdout: int, wanted: int | str) -> list[int]:
    """Return the positions of the training queries, and of a tenth as many from the holdout, which measure recall.

    The pool is in hash order, so its first rows are a random sample.
    """
    count = min(wanted, pool) if isinstance(wanted, int) else pool
    return [*range(count), *range(pool, pool + min(holdout, count // 10))]


def find_candidates(
    examples: Sequence[Example],
    pool_size: int,
    queries: Sequence[int],
    similarities: Iterable[Scores],
    count: int,
    same_output_cap: int | None,
) -> list[CandidateSet]:
    """Find the `count` nearest other pool examples that each query sees. `similarities` has a row for each query."""
    pool = examples[:pool_size]
    ties = TieBreaker(pool)
    by_output = defaultdict(list)
    by_group = defaultdict(list)
    for position, example in enumerate(pool):
        by_group[example.group].append(position)
        by_output[example.output, example.scope].append(position)
    sharing = {key: np.array(positions) for key, positions in by_output.items()}

    sets = []
    for query, row in zip(queries, similarities, strict=True):
        example = examples[query]
        if query < pool_size:
            row[query] = -np.inf
        if example.group:
            # Another turn of the same conversation, or a near-copy, would give the answer away.
            row[by_group[example.group]] = -np.inf
        keys = {(example.output, ""), (example.output, example.scope)}
        same = np.concatenate([sharing.get(key, np.arange(0)) for key in keys])
        if same_output_cap is not None and len(same) > same_output_cap:
            kept = ties.top(example.id, row[same], same_output_cap, among=same)
            kept_scores = row[kept]
            row[same] = -np.inf
            row[kept] = kept_scores
        best = ties.top_in_scope(example.id, row, count, example.scope)
        best = best[np.isfinite(row[best])]
        sets.append(CandidateSet(query, best.tolist(), row[best].tolist()))
    return sets


def best_first(scored: CandidateSet, examples: Sequence[Example]) -> list[int]:
    query = examples[scored.query].id
    score = dict(zip(scored.candidates, scored.scores, strict=True))
    return sorted(score, key=lambda at: (-score[at], hashing.number(query, examples[at].id)))


def make_labels(
    sets: Sequence[CandidateSet], examples: Sequence[Example], k: int, spare_same_output: bool
) -> list[Label]:
    """Take the k best and the k worst of each set. A query that is left without either gets no label."""
    labels = []
    for scored in sets:
        ranked = best_first(scored, examples)
        count = min(k, len(ranked) // 2)
        output = examples[scored.query].output
        rest = [at for at in reversed(ranked[count:]) if not (spare_same_output and examples[at].output == output)]
        if count and rest:
            labels.append(Label(scored.query, ranked[:count], rest[:count]))
    return labels
