"""The `lm_scores` asset."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from epr_assets.labelling.candidates import CandidateSet
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Step, Work
from epr_assets.rows import write_rows
from epr_assets.serving.template import Pair
from epr_assets.steps.candidates import SETS_FILE, compute_sets, queries_of, show_set, stored_sets
from epr_assets.store.store import Summary, Values

_CHEAP_SEARCH = 300_000_000
"""Queries x pool up to which planning finds the BM25 candidates itself, in a few seconds, to count exactly."""


def scoring_reads(run: Pipeline) -> dict[str, object]:
    identity = run.models.identity(run.settings.lm.scoring)
    return {"lm.scoring": identity, "template": asdict(run.template)} | run.settings.pick("labels.score_stop")


def _pairs(run: Pipeline, sets: Sequence[CandidateSet]) -> list[Pair]:
    # Each text is made once and shared: there can be millions of pairs.
    texts = [run.template.pair(example, example, run.settings.labels.score_stop) for example in run.data.training]
    return [(texts[at][0], *texts[found.query][1:]) for found in sets for at in found.candidates]


def _build(run: Pipeline, folder: Path) -> Summary:
    name, sets = run.settings.lm.scoring, stored_sets(run)
    pairs = _pairs(run, sets)
    with run.models.lm(name) as lm:
        scores = iter(run.models.score_what_fits(name, lm, pairs))
    scored = []
    for found in sets:
        kept = {at: score for at in found.candidates if (score := next(scores)) is not None}
        scored.append(CandidateSet(found.query, list(kept), list(kept.values())))
    write_rows(folder / SETS_FILE, map(vars, scored))
    values: Values = {
        "scoring_lm": name,
        "pairs": len(pairs),
        "pairs_sent_to_lm": lm.sent["pairs"],
        "pairs_too_long": len(pairs) - sum(len(found.candidates) for found in scored),
    }
    return Summary(values=values | lm.describe(), tables={"sample": show_set(run, scored[0])})


def _work(run: Pipeline) -> list[Work]:
    name, queries, pool = run.settings.lm.scoring, queries_of(run), len(run.data.pool)
    if run.find("candidate_sets"):
        sets = stored_sets(run)
    elif run.settings.labels.retriever == "bm25" and len(queries) * pool <= _CHEAP_SEARCH:
        sets = compute_sets(run)
    else:
        like = _pairs(run, [CandidateSet(query, [query], []) for query in queries[:200]])
        return [Work(name, "pairs", len(queries) * min(run.settings.labels.candidates, pool), like, exact=False)]
    with run.models.lm(name) as lm:
        missing = lm.missing("pairs", _pairs(run, sets))
    return [Work(name, "pairs", len(missing), missing, exact=True)]


LM_SCORES = Step(
    "lm_scores",
    "How likely the scoring LM finds each query's output after reading one candidate.",
    _build,
    needs=("candidate_sets",),
    reads=scoring_reads,
    uses_models=True,
    work=_work,
)
