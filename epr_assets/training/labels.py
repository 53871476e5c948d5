"""Which pool examples are candidates for a query, and which of them become its positives and hard negatives."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from epr_assets import hashing
from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import Scores, TieBreaker


@dataclass(frozen=True)
class Label:
    query: int
    positives: list[int]
    """The best comes first."""
    negatives: list[int]
    """The worst comes first."""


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
