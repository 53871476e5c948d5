"""`promotion` gathers the contenders for champion, lets `evaluation/promotion.py` choose, and moves the alias."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, cast

from pydantic import Field

from epr_assets import hashing
from epr_assets.data.selection import TrainingData
from epr_assets.errors import EprError
from epr_assets.evaluation.promotion import Contest, Decision, Standing, decide
from epr_assets.lm.named import Work
from epr_assets.lm.roles import FirstInferenceLM, InferenceLMs
from epr_assets.methods.bm25 import InputBm25
from epr_assets.methods.method import Method
from epr_assets.report.results import BASELINE
from epr_assets.settings import Settings
from epr_assets.steps.champion import Champion, Intent
from epr_assets.steps.contenders import Contenders
from epr_assets.steps.examples import Examples
from epr_assets.steps.judging import Judge
from epr_assets.steps.registration import Assembly, MethodRuns, RegisteredModel
from epr_assets.steps.step import step
from epr_assets.store import Artifact, Manifest, Summary


class MarginSettings(Settings):
    section = "registry"

    margin: Annotated[float, Field(ge=0, le=1)] = 0.05
    """A new version is promoted if the holdout rules out, with 90% confidence, a larger loss than this."""


class Promotion(Artifact):
    key = "promotion"


def _still_stands(made: Promotion, registered: RegisteredModel | None, champion: Champion) -> bool:
    same_version = registered is not None and made.summary.values["version"] == registered.version
    return same_version and champion.is_settled(made.manifest.fingerprint, registered)


def _work(
    own: Manifest, method: Method, data: TrainingData, registered: RegisteredModel | None, judge: Judge, held: Champion
) -> list[Work]:
    (lm,), contenders = judge.inference.lms, 4
    # While MLflow is away, a run can still score and train, so its plan must not fail.
    with suppress(EprError):
        if held.is_settled(own.fingerprint, registered):
            return []
        if not held.version():
            contenders = 0 if method.name == BASELINE else 2
    return [Work(lm, "answers", contenders * len(data.holdout), judge.packers.typical_prompts(lm), exact=False)]


@step(Promotion, uses_models=True, work=_work, holds=_still_stands, uses={InferenceLMs: FirstInferenceLM})
def promotion(
    own: Manifest,
    method: Method,
    examples: Examples,
    registered: RegisteredModel,
    champion: Champion,
    assembly: Assembly,
    bm25: InputBm25,
    judge: Judge,
    settings: MarginSettings,
    runs: MethodRuns,
) -> Summary:
    """The new version, the champion and BM25 are compared on the holdout, and the winner is served."""
    registry, intent, version, before = champion.registry, champion.intent, registered.version, champion.version()
    summary = Summary(values={"version": version, "promoted": 0})
    if champion.is_settled(own.fingerprint, registered):
        why = "came from an experiment" if intent.experiment else "had been judged before"
        summary.values |= {"outcome": "unchanged", "decision": f"{_today()}, nothing changed: version {version} {why}."}
        if "promotion" not in registry.tags(version):
            registry.tag("promotion", str(summary.values["decision"]), version)
        if not intent.experiment:
            registry.tag("judged", own.fingerprint)
        return summary

    incumbent, removed = champion.removals.pruned(registry.load(before)) if before else (None, 0)
    standing = cast(Standing, registry.tags(before).get("standing", "earned")) if incumbent else None
    contenders = Contenders(partial(registry.load, version), incumbent, examples, assembly, bm25, judge)
    contest = Contest(
        contenders.score,
        contenders.inputs,
        settings.margin,
        standing,
        contenders.pool_changed,
        intent.named,
        challenger_is_bm25=method.name == BASELINE,
    )
    only_pruning = intent.experiment and incumbent is not None
    decision = Decision("champion", "an experiment only takes removed rows out") if only_pruning else decide(contest)

    if decision.winner == "challenger":
        after = version
    elif decision.winner == "champion" and before and not removed:
        after = before
    else:
        parent = None if decision.winner == "bm25" else before
        run_id = (registry.run_id(parent) or runs.id_of(method.name)) if parent else runs.id_of(BASELINE)
        fingerprint = hashing.fingerprint(own.fingerprint, decision.winner, parent)
        after = registry.register(fingerprint, run_id, partial(contenders.model, decision.winner))
    sentence = _describe(decision, before, after, removed)
    for number in {version, after} - ({before} - {version}):
        registry.tag("promotion", sentence, number)
    registry.tag("standing", _standing(decision, standing, intent), after)
    registry.promote(after)
    if not only_pruning:
        registry.tag("judged", own.fingerprint)
    figures = contenders.summary()
    summary.values, summary.tables = summary.values | figures.values, figures.tables
    if decision.warning:
        summary.values["warning"] = decision.warning
    summary.values |= {
        "outcome": decision.winner,
        "decision": sentence,
        "winner": after,
        "promoted": int(after != before),
    }
    return summary


def _standing(decision: Decision, before: Standing | None, intent: Intent) -> Standing:
    if intent.experiment:
        return before or "provisional"
    stood_in = before == "fallback" and decision.winner != "challenger"
    return "fallback" if stood_in or decision.winner == "bm25" else "earned"


def _describe(decision: Decision, before: int | None, after: int, removed: int) -> str:
    """The sentence is dated and in the past tense, so that it is still true after a rollback."""
    what = "stayed champion" if after == before else f"replaced version {before}" if before else "became champion"
    lost = f" Rows that had left the file, and are no longer served: {removed:,}." if removed else ""
    return f"{_today()}, version {after} {what}: {decision.reason}.{lost}"


def _today() -> str:
    return f"On {datetime.now(UTC):%Y-%m-%d}"
