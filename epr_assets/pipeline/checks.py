"""A check warns that a result may mislead. It takes its asset's context, and returns None if it cannot tell."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Protocol

from epr_assets.pipeline.encoders import Encoders
from epr_assets.pipeline.evaluation import BaselineEvaluation, Evaluation, count_in_pool
from epr_assets.pipeline.examples import EvaluationSet, Examples
from epr_assets.pipeline.labels import SurrogateWeights
from epr_assets.pipeline.lm_scores import FLAT_SHARE, LMScores
from epr_assets.pipeline.predictions import Predictions
from epr_assets.pipeline.promotion import Promotion, champion_of
from epr_assets.pipeline.step import A, Step, StepContext
from epr_assets.reads.data import TRAINING_FILE
from epr_assets.store import Artifact, Values

_CUT_OFF_SHARE = 0.05


@dataclass(frozen=True)
class Finding:
    passed: bool
    message: str
    """Dagster's history keeps the message, so it must quote no example."""


class Artifacts(Protocol):
    """All that some checks need of a context. The report runs those on stored results too."""

    def artifact(self, kind: type[A]) -> A: ...


def inputs_not_in_pool(ctx: StepContext) -> Finding | None:
    """No evaluation input is also in the part of the pool that it sees, where its answer could simply be looked up."""
    if not (examples := ctx.stored(Examples)):
        return None
    shared = count_in_pool(asked := ctx.artifact(EvaluationSet).examples, examples.pool)
    so = " Accuracy on new inputs will be lower." if shared else ""
    return Finding(not shared, f"{shared:,} of {len(asked):,} evaluation inputs are in the pool.{so}")


def scores_not_flat(ctx: Artifacts) -> Finding:
    """The LM does better with some examples than with others."""
    scores = ctx.artifact(LMScores)
    share, every = scores.share_of_informative_queries(), [score for found in scores.sets() for score in found.scores]
    told = f"The choice of example changes the score for {share:.0%} of the training queries."
    if share >= FLAT_SHARE:
        return Finding(True, told)
    if (too_long := int(scores.summary.values["pairs_too_long"])) > len(every):
        remedy = "raise prompt.context_tokens" if scores.from_answers else "choose an lm.scoring that reads more"
        cause = f"{too_long:,} pairs were too long to score, and {len(every):,} fitted."
        return Finding(False, f"{cause} Shorten the instruction or the examples, or {remedy}.")
    why = "is right with any example" if scores.from_answers and every and fmean(every) > 0.9 else "ignores the example"
    return Finding(False, f"The scores are flat, since the LM {why}. {told} A trained method may not pay.")


def learned_from_scores(ctx: Artifacts) -> Finding:
    """The surrogate could be fitted to the LM's scores."""
    if pairs := ctx.artifact(SurrogateWeights).summary.values["fitted_pairs"]:
        return Finding(True, f"The surrogate is fitted to {pairs:,} scores.")
    return Finding(False, "The scores give nothing to learn, so epr_plus learns to find similar outputs instead.")


def loss_fell(ctx: Artifacts) -> Finding | None:
    """The loss is lower in the last quarter of training than in the first."""
    if len(losses := ctx.artifact(Encoders).summary.curves["loss"]) < 2:
        return None
    quarter = max(1, len(losses) // 4)
    first, last = fmean(losses[:quarter]), fmean(losses[-quarter:])
    remedy = "" if last < first else " Try more epochs, or another learning rate."
    return Finding(last < first, f"The loss went from {first:.3f} to {last:.3f}.{remedy}")


def answers_not_cut_off(ctx: StepContext) -> Finding | None:
    """No more than one answer in twenty ran out of room or was empty, and none was refused or filtered."""
    return _few_faults(ctx.artifact(Predictions).summary.values, "count as wrong")


def feedback_not_cut_off(ctx: Artifacts) -> Finding | None:
    """Of the answers that score candidates, few ran out of room or were empty, and none was refused or filtered."""
    return _few_faults(ctx.artifact(LMScores).summary.values, "give no score")


def holdout_not_cut_off(ctx: Artifacts) -> Finding | None:
    """Of the answers that judge contenders, few ran out of room or were empty, and none was refused or filtered."""
    return _few_faults(ctx.artifact(Promotion).summary.values, "count as wrong")


def _few_faults(values: Values, fate: str) -> Finding | None:
    if "answers_cut_off" not in values:
        return None
    cut_off, empty, refused, filtered = (
        int(values.get(f"answers_{fault}", 0)) for fault in ("cut_off", "empty", "refused", "filtered")
    )
    few = _CUT_OFF_SHARE * int(values["answers"])
    told = f"{cut_off:,} of {values['answers']:,} answers used all of their room."
    if cut_off > few:
        told += " Raise prompt.answer_tokens, unless the LM fails to stop, or server.reasoning_tokens if it reasons."
    if empty:
        told += f" Empty: {empty:,}."
    if refused or filtered:
        told += f" Refused: {refused:,}. Blocked by a content filter: {filtered:,}. These {fate}."
    return Finding(cut_off + empty <= few and not refused and not filtered, told)


def not_worse_than_bm25(ctx: StepContext) -> Finding | None:
    """The trained method is not clearly worse than BM25 on the same examples."""
    evaluation, baseline = ctx.artifact(Evaluation), ctx.stored(BaselineEvaluation)
    if not (baseline and evaluation.results and (found := evaluation.results[0].against(baseline.results[0]))):
        return None
    return Finding(not found.clearly_worse, f"Against bm25: {found.verdict}, n = {found.n}.")


def no_removed_rows(ctx: StepContext) -> Finding | None:
    """The champion serves no row that has left the file. It can, after a rollback to an older version."""
    if not (version := champion_of(ctx)):
        return None
    rows = ctx.registry.rows(version)
    removed = len(rows) - len(ctx[TRAINING_FILE].kept(rows))
    remedy = " Move the alias to a newer version, or edit the file again, to take them out." if removed else ""
    return Finding(
        not removed, f"Rows that version {version} serves, but that have left the file: {removed:,}.{remedy}"
    )


Check = Callable[[StepContext], Finding | None]

_CHECKS: dict[type[Artifact], list[Check]] = {
    EvaluationSet: [inputs_not_in_pool],
    LMScores: [feedback_not_cut_off, scores_not_flat],
    SurrogateWeights: [learned_from_scores],
    Encoders: [loss_fell],
    Predictions: [answers_not_cut_off],
    Evaluation: [not_worse_than_bm25],
    Promotion: [no_removed_rows, holdout_not_cut_off],
}

ALSO_READS: dict[Check, list[str]] = {inputs_not_in_pool: ["examples"], not_worse_than_bm25: ["bm25/evaluation"]}
"""The assets that a check looks at besides its own, and so must wait for."""


def checks_on(step: Step) -> list[Check]:
    """Only an LM's answers can be cut off, and only a trained method is held to BM25's accuracy."""
    if step.makes is Predictions and not step.uses_models:
        return []
    if step.makes is Evaluation and not (step.method and step.method.trained):
        return []
    return _CHECKS.get(step.makes, [])
