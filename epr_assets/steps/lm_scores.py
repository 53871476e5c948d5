"""`lm_scores` asks an LM which candidates help it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from epr_assets.data.selection import TrainingData
from epr_assets.files import write_rows
from epr_assets.labelling.settings import CandidateSettings
from epr_assets.labelling.similarity import CandidateRetriever
from epr_assets.lm.base import count_faults, is_lost
from epr_assets.lm.named import Work
from epr_assets.steps.candidates import CandidateSets, find_sets, show_set
from epr_assets.steps.examples import Examples
from epr_assets.steps.scorers import ChosenScorer, Positions
from epr_assets.steps.step import step
from epr_assets.store import Summary, Values
from epr_assets.training.labels import CandidateSet, choose_queries

FLAT_SHARE = 0.05
"""Scores are flat where they tell candidates apart for less than this share of the queries."""

_CHEAP_SEARCH = 300_000_000
"""Up to this many queries x pool examples, planning finds the BM25 candidates itself, in seconds, to count exactly."""


class LMScores(CandidateSets):
    key = "lm_scores"

    @property
    def from_answers(self) -> bool:
        """Tell whether the scores run from 0 to 1, as an answer's nearness does, or are log-probabilities."""
        return self.manifest.reads.get("labels.feedback") == "answer"

    def telling_share(self) -> float:
        """Give the share of the queries for which one candidate scores higher than another."""
        return fmean(max(found.scores, default=0) - min(found.scores, default=0) > 1e-6 for found in self.sets())


def _work(
    data: TrainingData,
    candidates: CandidateSets | None,
    wanted: CandidateSettings,
    retriever: CandidateRetriever,
    chosen: ChosenScorer,
) -> list[Work]:
    examples, queries = data.pool + data.holdout, choose_queries(len(data.pool), len(data.holdout), wanted.queries)
    if candidates:
        sets = candidates.sets()
    elif retriever.match.retriever == "bm25" and len(queries) * len(data.pool) <= _CHEAP_SEARCH:
        sets = find_sets(data.pool, data.holdout, wanted, retriever, "cpu")
    else:
        typical = chosen.scorer.work([(at, at) for at in queries[:200]], examples)
        return [replace(typical, count=len(queries) * min(wanted.candidates, len(data.pool)), exact=False)]
    return [chosen.scorer.work(_pairs(sets), examples)]


@step(LMScores, uses_models=True, work=_work)
def lm_scores(folder: Path, examples: Examples, candidates: CandidateSets, chosen: ChosenScorer) -> Summary:
    """A candidate's score is how well an LM gives the query's output after reading that candidate."""
    sets, scorer = candidates.sets(), chosen.scorer
    pairs = _pairs(sets)
    with scorer.lm.opened() as lm:
        scores = iter(scorer.score(lm, pairs, examples.all))
    scored = []
    for found in sets:
        kept = {at: score for at in found.candidates if (score := next(scores)) is not None}
        scored.append(CandidateSet(found.query, list(kept), list(kept.values())))
    write_rows(folder / "sets.parquet", map(vars, scored))
    values: Values = {
        "scoring_lm": scorer.lm.name,
        "pairs": len(pairs),
        "pairs_sent_to_lm": sum(lm.sent.values()),
        "pairs_too_long": len(pairs) - sum(len(found.candidates) for found in scored) - sum(map(is_lost, lm.answers)),
        **(count_faults(lm.answers) if lm.answers else {}),
    }
    return Summary(values=values | lm.describe(), tables={"sample": show_set(scored[0], examples.all)})


def _pairs(sets: Sequence[CandidateSet]) -> Positions:
    return [(at, found.query) for found in sets for at in found.candidates]
