"""A query's candidate set holds the pool examples that are worth scoring for it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from epr_assets.serving.example import Example
from epr_assets.serving.ranking import Scores, TieBreaker


@dataclass(frozen=True)
class CandidateSet:
    """Examples are named by their position in the pool, with the holdout's following on."""

    query: int
    candidates: list[int]
    scores: list[float]


def choose_queries(pool: int, holdout: int, wanted: int | str) -> list[int]:
    """The pool is in hash order, so its head is a random sample. Holdout queries serve only to measure recall."""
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
    for position, example in enumerate(pool):
        by_output[example.output, example.scope].append(position)
    sharing = {key: np.array(positions) for key, positions in by_output.items()}

    sets = []
    for query, row in zip(queries, similarities, strict=True):
        example = examples[query]
        if query < pool_size:
            row[query] = -np.inf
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
