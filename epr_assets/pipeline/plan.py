"""A plan says what a run would compute, why, and how much LM work that is."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from epr_assets.lm.named import Work
from epr_assets.pipeline.pipeline import Pipeline

_ASSUMED_TOKENS_A_SECOND = 500
"""This is assumed until an LM has been timed. It is about what two CPU cores do with 135M parameters."""

_SAMPLE = 200


@dataclass(frozen=True)
class Cost:
    pairs: int = 0
    answers: int = 0
    tokens: int = 0
    served_calls: int = 0
    seconds: float = 0.0
    exact: bool = True
    timed: bool = True

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.pairs + other.pairs,
            self.answers + other.answers,
            self.tokens + other.tokens,
            self.served_calls + other.served_calls,
            self.seconds + other.seconds,
            self.exact and other.exact,
            self.timed and other.timed,
        )

    def describe(self) -> str:
        if not self.pairs and not self.answers:
            return "no LM work"
        counts = {"pairs": self.pairs, "answers": self.answers, "served calls": self.served_calls}
        amounts = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        return f"{'' if self.exact else 'up to '}{amounts}; about {self.tokens:,} tokens, {_duration(self.seconds)}"


@dataclass(frozen=True)
class Planned:
    key: str
    reason: str | None
    """This says why it would be computed, and is None where it is stored."""
    cost: Cost = Cost()


def make_plan(pipeline: Pipeline, keys: Sequence[str]) -> list[Planned]:
    plan = []
    for key in keys:
        if pipeline.current(key):
            plan.append(Planned(key, None))
        else:
            estimate = pipeline.steps[key].work
            work = pipeline.call(estimate, key) if estimate else []
            plan.append(Planned(key, why_stale(pipeline, key), sum(map(_cost, work), Cost())))
    return plan


def summarize(dataset: str, plan: Sequence[Planned]) -> str:
    stale, total = [step for step in plan if step.reason], sum((step.cost for step in plan), Cost())
    if not stale:
        return f"{dataset}: nothing to compute."
    guess = "" if total.timed else " (a guess for a small LM on two cores, until this LM has been timed)"
    return f"{dataset}: {len(stale)} of {len(plan)} assets to compute. LM work: {total.describe()}{guess}."


def why_stale(pipeline: Pipeline, key: str) -> str:
    now = pipeline.manifest(key)
    if pipeline.stored(key):
        return "MLflow does not hold it"
    if pipeline.store.path(pipeline.dataset, key, now.fingerprint).exists():
        return "it is damaged"
    earlier = pipeline.store.stored(pipeline.dataset, key)
    if not earlier:
        return "never computed"
    before = earlier[-1].manifest
    changes = [
        f"{name} {before.reads[name]} -> {value}"
        if "." in name and name in before.reads and isinstance(value, int | float | str)
        else name
        for name, value in now.reads.items()
        if value != before.reads.get(name)
    ]
    changes += [need for need, fingerprint in now.needs.items() if fingerprint != before.needs.get(need)]
    return f"changed: {', '.join(changes) or 'its code'}"


def _cost(work: Work) -> Cost:
    if not work.count:
        return Cost()
    like = work.like[:: max(1, len(work.like) // _SAMPLE)]
    texts = ["".join(item) if isinstance(item, tuple) else str(item) for item in like]
    tokens = round(work.count * fmean(work.lm.tokens.counts(texts)))
    with work.lm.opened() as lm:
        speed = lm.characters_a_second(work.kind)
    characters = work.count * fmean(len(str(item)) for item in like)
    return Cost(
        pairs=work.count if work.kind == "pairs" else 0,
        answers=work.count if work.kind == "answers" else 0,
        tokens=tokens,
        served_calls=work.count if work.lm.api else 0,
        seconds=characters / speed if speed else tokens / _ASSUMED_TOKENS_A_SECOND,
        exact=work.exact,
        timed=speed is not None,
    )


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
