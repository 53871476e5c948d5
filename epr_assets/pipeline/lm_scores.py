"""`lm_scores` asks an LM which candidates help it: by the gold output's log-probability, or by its one-shot answer."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from epr_assets.data.outputs import nearness
from epr_assets.files import write_rows
from epr_assets.lm.base import LMPrompt, count_faults, is_lost, with_tools
from epr_assets.lm.cache import CachedLM
from epr_assets.lm.named import Work
from epr_assets.pipeline.candidates import CandidateSets, find_sets, show_set
from epr_assets.pipeline.examples import Examples
from epr_assets.pipeline.step import StepContext, step
from epr_assets.reads.context import Context, Switch
from epr_assets.reads.data import TEMPLATE, TRAINING_DATA
from epr_assets.reads.models import BUDGET, FEEDBACK_LM, FIRST_TOKENIZER, SCORING_LM, one_shot_packer
from epr_assets.runtime.example import Example
from epr_assets.runtime.template import Pair
from epr_assets.store import Summary, Values
from epr_assets.training.labels import CandidateSet, choose_queries

FLAT_SHARE = 0.05
"""Scores are flat where they tell candidates apart for less than this share of the queries."""

_CHEAP_SEARCH = 300_000_000
"""Up to this many queries x pool examples, planning finds the BM25 candidates itself, in seconds, to count exactly."""

Positions = Sequence[tuple[int, int]]
"""Pairs of positions in the pool and holdout: a candidate's, and then its query's."""


class LMScores(CandidateSets):
    key = "lm_scores"

    @property
    def from_answers(self) -> bool:
        """Whether the scores run from 0 to 1, as an answer's nearness does, or are log-probabilities."""
        return bool(self.manifest.reads["labels.feedback"] == "answer")

    def share_of_informative_queries(self) -> float:
        """Return the share of the queries for which one candidate scores higher than another."""
        return fmean(max(found.scores, default=0) - min(found.scores, default=0) > 1e-6 for found in self.sets())


def _estimate_cost(ctx: StepContext) -> list[Work]:
    data, settings = ctx[TRAINING_DATA], ctx.settings.labels
    scorer = _scorer(ctx, data.pool, data.holdout)
    queries = choose_queries(len(data.pool), len(data.holdout), settings.queries)
    if candidates := ctx.stored(CandidateSets):
        return [scorer.estimate_cost(_pairs(candidates.sets()))]
    if settings.retriever == "bm25" and len(queries) * len(data.pool) <= _CHEAP_SEARCH:
        return [scorer.estimate_cost(_pairs(find_sets(ctx, data.pool, data.holdout)))]
    typical = scorer.estimate_cost([(at, at) for at in queries[:200]])
    return [replace(typical, count=len(queries) * min(settings.candidates, len(data.pool)), exact=False)]


@step(
    LMScores,
    needs=[Examples, CandidateSets],
    reads=[
        Switch(
            "labels.feedback",
            {
                "log_probability": [SCORING_LM, TEMPLATE, "labels.score_stop"],
                "answer": [FEEDBACK_LM, FIRST_TOKENIZER, *BUDGET],
            },
        )
    ],
    uses_models=True,
    estimate_cost=_estimate_cost,
)
def lm_scores(ctx: StepContext, folder: Path, examples: Examples, candidates: CandidateSets) -> Summary:
    """A candidate's score is how well an LM gives the query's output after reading that candidate."""
    sets, scorer = candidates.sets(), _scorer(ctx, examples.pool, examples.holdout)
    pairs = _pairs(sets)
    with scorer.lm.opened() as lm:
        scores = iter(scorer.score(lm, pairs))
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


class _ByLogProbability:
    """Scores by the log-probability of the query's output after the candidate, under the scoring LM."""

    def __init__(self, ctx: Context, examples: Sequence[Example]) -> None:
        self.lm, self._examples = ctx[SCORING_LM], examples
        self._template, self._score_stop = ctx[TEMPLATE], ctx.settings.labels.score_stop

    def score(self, opened: CachedLM, pairs: Positions) -> list[float | None]:
        """Return None for a pair that is too long for the LM."""
        return self.lm.score_what_fits(opened, self._texts(pairs))

    def estimate_cost(self, pairs: Positions) -> Work:
        with self.lm.opened() as opened:
            missing = opened.missing_pairs(self._texts(pairs))
        return Work(self.lm, "pairs", len(missing), missing, exact=True)

    def _texts(self, pairs: Positions) -> list[Pair]:
        # Each text is made once and shared: there can be millions of pairs.
        used = {at: self._examples[at] for pair in pairs for at in pair}
        texts = {at: self._template.pair(example, example, self._score_stop) for at, example in used.items()}
        return [(texts[candidate][0], *texts[query][1:]) for candidate, query in pairs]


class _ByAnswer:
    """Scores by how near the first inference LM comes to the query's output, with the candidate as its one shot."""

    def __init__(self, ctx: Context, pool: list[Example], holdout: list[Example]) -> None:
        self.lm, self._examples = ctx[FEEDBACK_LM], pool + holdout
        self._packer = one_shot_packer(ctx, self.lm, pool)

    def score(self, opened: CachedLM, pairs: Positions) -> list[float | None]:
        """Return None for a pair that is too long for the prompt, or whose reply says nothing of the candidate."""
        prompts, template = self._prompts(pairs), self._packer.template
        answers = opened.generate(list(prompts.values()), self._packer.answer_tokens, template.stop, template.tools)
        self.lm.models.pairs_scored += opened.sent["answers"]
        given = zip(prompts, answers, strict=True)
        read = {pair: template.read(answer) for pair, answer in given if not is_lost(answer)}
        return [nearness(self._examples[pair[1]].output, read[pair]) if pair in read else None for pair in pairs]

    def estimate_cost(self, pairs: Positions) -> Work:
        prompts, template = list(self._prompts(pairs).values()), self._packer.template
        with self.lm.opened() as opened:
            missing = opened.missing_answers(prompts, self._packer.answer_tokens, template.stop, template.tools)
        return Work(self.lm, "answers", len(missing), [with_tools(one, ())[0] for one in missing], exact=True)

    def _prompts(self, pairs: Positions) -> dict[tuple[int, int], LMPrompt]:
        packer, examples = self._packer, self._examples
        # A chat's turn is asked in its short, masked form, to which its output belongs.
        shown = {pair: ([examples[pair[0]]], replace(examples[pair[1]], request=None).as_query()) for pair in pairs}
        return {pair: packer.for_lm(*parts) for pair, parts in shown.items() if packer.fits(*parts)}


def _scorer(ctx: Context, pool: list[Example], holdout: list[Example]) -> _ByLogProbability | _ByAnswer:
    if ctx.settings.labels.feedback == "answer":
        return _ByAnswer(ctx, pool, holdout)
    return _ByLogProbability(ctx, pool + holdout)


def _pairs(sets: Sequence[CandidateSet]) -> Positions:
    return [(at, found.query) for found in sets for at in found.candidates]
