"""`promotion` gathers the contenders for champion, lets `evaluation/promotion.py` choose, and moves the alias."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cache
from statistics import fmean
from typing import Annotated, cast

from pydantic import Field

from epr_assets import hashing
from epr_assets.data.selection import TrainingData
from epr_assets.errors import EprError
from epr_assets.evaluation.promotion import Contender, Contest, Decision, Standing, decide
from epr_assets.evaluation.statistics import interval
from epr_assets.lm.named import Work
from epr_assets.lm.roles import FirstInferenceLM, InferenceLMs
from epr_assets.methods.bm25 import InputBm25
from epr_assets.methods.method import Method
from epr_assets.report.results import BASELINE
from epr_assets.service import Service
from epr_assets.settings import Settings
from epr_assets.steps.examples import Examples
from epr_assets.steps.judging import Judge
from epr_assets.steps.prompts import name_too_long
from epr_assets.steps.registration import Assembly, MethodRuns, RegisteredModel
from epr_assets.steps.removals import Removals
from epr_assets.steps.step import step
from epr_assets.store.artifact import Artifact, Manifest, Summary
from epr_assets.tracking.registry import Model, Registry


class MarginSettings(Settings):
    section = "registry"

    margin: Annotated[float, Field(ge=0, le=1)] = 0.05
    """A new version is promoted if the holdout rules out, with 90% confidence, a larger loss than this."""


@dataclass(frozen=True)
class Intent:
    """An experiment departs from epr.toml. A method is named if `registry.method` is set, and not left to default."""

    experiment: bool
    named: bool

    def identity(self) -> dict[str, object]:
        return asdict(self)


class Promotion(Artifact):
    key = "promotion"


@dataclass(frozen=True)
class Champion(Service):
    """This asks MLflow about the present champion."""

    registry: Registry
    removals: Removals
    intent: Intent

    def version(self) -> int | None:
        """A champion whose files are damaged cannot serve, and so counts as none."""
        version = self.registry.champion()
        return version if version and self.registry.is_whole(version) else None

    def is_settled(self, terms: str, registered: RegisteredModel | None) -> bool:
        """Tell whether there is nothing to decide. After a decision, a rollback lasts until the terms change."""
        if not (version := self.version()):
            return False
        if self.intent.experiment:
            return True
        if judged := self.registry.tags().get("judged"):
            return judged == terms
        # Earlier releases recorded each decision on its version alone, and left removed rows in the champion.
        told = {number: self.registry.tags(number).get("promotion", "") for number in self.registry.versions()}
        decided = [number for number, text in told.items() if text.startswith("Version") and "epr.toml" not in text]
        if not registered or decided[-1:] != [registered.version]:
            return False
        rows = self.registry.rows(version)
        return self.removals.kept(rows) == rows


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
        why = "it is not what a plain run of epr.toml registers" if intent.experiment else "it had been judged before"
        summary.values |= {"outcome": "unchanged", "decision": f"{_today()}, version {version} was not judged: {why}."}
        if "promotion" not in registry.tags(version):
            registry.tag("promotion", str(summary.values["decision"]), version)
        if not intent.experiment:
            registry.tag("judged", own.fingerprint)
        return summary

    incumbent, removed = champion.removals.pruned(registry.load(before)) if before else (None, 0)
    standing = cast(Standing, registry.tags(before).get("standing", "earned")) if incumbent else None
    seen = {example.input for example in incumbent.searcher.pool} if incumbent else set()
    holdout = [example for example in examples.holdout if example.input not in seen]

    @cache
    def model(contender: Contender) -> Model:
        if contender == "bm25":
            return assembly.model(BASELINE, bm25.searcher(examples.pool))
        if contender == "challenger" or not incumbent:
            return registry.load(version)
        if contender == "reindexed":
            return assembly.model(incumbent.method, incumbent.searcher.over(examples.pool))
        return incumbent

    @cache
    def scores(contender: Contender) -> dict[str, float]:
        answered = judge.scores(model(contender), holdout)
        if (too_long := [one for one in holdout if one.id not in answered]) and "too_long" not in summary.tables:
            summary.tables["too_long"] = name_too_long(too_long, "promotion")
        every = {example.id: answered.get(example.id, 0.0) for example in holdout}
        value, (low, high) = fmean(every.values()), interval(list(every.values()), [one.input_text for one in holdout])
        summary.values |= {f"holdout_{contender}": value, "holdout_n": len(every)}
        row = {"contender": contender, "value": value, "low": low, "high": high, "n": len(every)}
        summary.tables.setdefault("holdout", []).append(row)
        return every

    inputs = {example.id: example.input_text for example in holdout}
    pool_changed = incumbent is not None and set(incumbent.searcher.pool) != set(examples.pool)
    contest = Contest(scores, inputs, settings.margin, standing, pool_changed, intent.named, method.name == BASELINE)
    decision = decide(contest)

    if decision.winner == "challenger":
        after = version
    elif decision.winner == "champion" and before and not removed:
        after = before
    else:
        run_id = runs.id_of(BASELINE if decision.winner == "bm25" else method.name)
        fingerprint = hashing.fingerprint(own.fingerprint, decision.winner, decision.winner != "bm25" and before)
        after = registry.register(fingerprint, run_id, lambda: model(decision.winner))
    sentence = _describe(decision, before, after, removed)
    for number in {version, after} - ({before} - {version}):
        registry.tag("promotion", sentence, number)
    registry.tag("standing", _standing(decision, standing, intent), after)
    registry.promote(after)
    registry.tag("judged", own.fingerprint)
    if decision.warning:
        summary.values["warning"] = decision.warning
    summary.values |= {"outcome": decision.winner, "decision": sentence, "promoted": int(after != before)}
    return summary


def _standing(decision: Decision, before: Standing | None, intent: Intent) -> Standing:
    if intent.experiment:
        return "provisional"
    stood_in = before == "fallback" and decision.winner != "challenger"
    return "fallback" if stood_in or decision.winner == "bm25" else "earned"


def _describe(decision: Decision, before: int | None, after: int, removed: int) -> str:
    """The sentence is dated and in the past tense, so that it is still true after a rollback."""
    what = "stayed champion" if after == before else f"replaced version {before}" if before else "became champion"
    lost = f" Rows that had left the file, and are no longer served: {removed:,}." if removed else ""
    return f"{_today()}, version {after} {what}: {decision.reason}.{lost}"


def _today() -> str:
    return f"On {datetime.now(UTC):%Y-%m-%d}"
