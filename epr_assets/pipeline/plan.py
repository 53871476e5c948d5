"""What a run would compute, why, and how much LM work that is."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from epr_assets.lm.models import served_api
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Work

_ASSUMED_TOKENS_A_SECOND = 500
"""Until an LM has been timed: about what two CPU cores do with 135M parameters."""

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
    """Why it would be computed; None where it is stored."""
    cost: Cost = Cost()


def make_plan(run: Pipeline, keys: Sequence[str]) -> list[Planned]:
    return [
        Planned(key, None)
        if run.find(key)
        else Planned(key, why_stale(run, key), sum((_cost(run, work) for work in run.steps[key].work(run)), Cost()))
        for key in keys
    ]


def summarize(dataset: str, plan: Sequence[Planned]) -> str:
    stale, total = [step for step in plan if step.reason], sum((step.cost for step in plan), Cost())
    if not stale:
        return f"{dataset}: nothing to compute."
    guess = "" if total.timed else " (a guess for a small LM on two cores, until this LM has been timed)"
    return f"{dataset}: {len(stale)} of {len(plan)} assets to compute. LM work: {total.describe()}{guess}."


def why_stale(run: Pipeline, key: str) -> str:
    now = run.identity(key)
    if run.store.path(run.dataset, key, now.fingerprint).exists():
        return "it is damaged"
    earlier = run.store.stored(run.dataset, key)
    if not earlier:
        return "never computed"
    before = earlier[-1].manifest
    changes = [
        f"{name} {before.reads.get(name)} -> {value}" if "." in name and isinstance(value, int | float | str) else name
        for name, value in now.reads.items()
        if value != before.reads.get(name)
    ]
    changes += [need for need, fingerprint in now.needs.items() if fingerprint != before.needs.get(need)]
    return f"changed: {', '.join(changes) or 'its code'}"


def _cost(run: Pipeline, work: Work) -> Cost:
    if not work.count:
        return Cost()
    like = work.like[:: max(1, len(work.like) // _SAMPLE)]
    texts = ["".join(item) if isinstance(item, tuple) else str(item) for item in like]
    tokens = round(work.count * fmean(run.models.tokens(work.lm).counts(texts)))
    with run.models.lm(work.lm) as lm:
        speed = lm.characters_a_second(work.kind)
    characters = work.count * fmean(len(str(item)) for item in like)
    return Cost(
        pairs=work.count if work.kind == "pairs" else 0,
        answers=work.count if work.kind == "answers" else 0,
        tokens=tokens,
        served_calls=work.count if served_api(work.lm) else 0,
        seconds=characters / speed if speed else tokens / _ASSUMED_TOKENS_A_SECOND,
        exact=work.exact,
        timed=speed is not None,
    )


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
