"""`lm_scores` asks the scoring LM which candidates help it."""

from collections.abc import Sequence
from pathlib import Path

from epr_assets.data.selection import TrainingData
from epr_assets.data.template import ChosenTemplate
from epr_assets.labelling.candidates import CandidateSet, choose_queries
from epr_assets.labelling.settings import CandidateSettings, ScoreSettings
from epr_assets.labelling.similarity import CandidateRetriever
from epr_assets.lm.named import Work
from epr_assets.lm.roles import ScoringLM
from epr_assets.rows import write_rows
from epr_assets.serving.example import Example
from epr_assets.serving.template import Pair, Template
from epr_assets.steps.candidates import CandidateSets, find_sets, show_set
from epr_assets.steps.examples import Examples
from epr_assets.steps.step import step
from epr_assets.store.artifact import Summary, Values

_CHEAP_SEARCH = 300_000_000
"""Up to this many queries x pool examples, planning finds the BM25 candidates itself, in seconds, to count exactly."""


class LMScores(CandidateSets):
    key = "lm_scores"


def _work(
    data: TrainingData,
    candidates: CandidateSets | None,
    wanted: CandidateSettings,
    retriever: CandidateRetriever,
    scoring: ScoringLM,
    chosen: ChosenTemplate,
    settings: ScoreSettings,
) -> list[Work]:
    examples, queries = data.pool + data.holdout, choose_queries(len(data.pool), len(data.holdout), wanted.queries)
    if candidates:
        sets = candidates.sets()
    elif retriever.match.retriever == "bm25" and len(queries) * len(data.pool) <= _CHEAP_SEARCH:
        sets = find_sets(data.pool, data.holdout, wanted, retriever, "cpu")
    else:
        like = _pairs([CandidateSet(at, [at], []) for at in queries[:200]], examples, chosen.template, settings)
        return [Work(scoring.lm, "pairs", len(queries) * min(wanted.candidates, len(data.pool)), like, exact=False)]
    with scoring.lm.opened() as lm:
        missing = lm.missing("pairs", _pairs(sets, examples, chosen.template, settings))
    return [Work(scoring.lm, "pairs", len(missing), missing, exact=True)]


@step(LMScores, uses_models=True, work=_work)
def lm_scores(
    folder: Path,
    examples: Examples,
    candidates: CandidateSets,
    scoring: ScoringLM,
    chosen: ChosenTemplate,
    settings: ScoreSettings,
) -> Summary:
    """A candidate's score is how likely the scoring LM finds the query's output after reading that candidate."""
    sets = candidates.sets()
    pairs = _pairs(sets, examples.all, chosen.template, settings)
    with scoring.lm.opened() as lm:
        scores = iter(scoring.lm.score_what_fits(lm, pairs))
    scored = []
    for found in sets:
        kept = {at: score for at in found.candidates if (score := next(scores)) is not None}
        scored.append(CandidateSet(found.query, list(kept), list(kept.values())))
    write_rows(folder / "sets.parquet", map(vars, scored))
    values: Values = {
        "scoring_lm": scoring.lm.name,
        "pairs": len(pairs),
        "pairs_sent_to_lm": lm.sent["pairs"],
        "pairs_too_long": len(pairs) - sum(len(found.candidates) for found in scored),
    }
    return Summary(values=values | lm.describe(), tables={"sample": show_set(scored[0], examples.all)})


def _pairs(
    sets: Sequence[CandidateSet], examples: Sequence[Example], template: Template, settings: ScoreSettings
) -> list[Pair]:
    # Each text is made once and shared: there can be millions of pairs.
    texts = [template.pair(example, example, settings.score_stop) for example in examples]
    return [(texts[at][0], *texts[found.query][1:]) for found in sets for at in found.candidates]
