"""A plan says what a run would compute, why, and what that would cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from epr_assets.pipeline.cost import Cost, cost_of
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.report.conditions import SHOTS
from epr_assets.report.results import Shots


@dataclass(frozen=True)
class Planned:
    key: str
    reason: str | None
    """This says why it would be computed, and is None where it is stored."""
    cost: Cost
    shots: Shots | None
    """This is the count of examples, where the step depends on one."""


def make_plan(pipeline: Pipeline, keys: Sequence[str]) -> list[Planned]:
    plan = []
    for key in keys:
        manifest = pipeline.manifest(key)
        reason, cost = (None, Cost()) if pipeline.current(key) else (why_stale(pipeline, key), cost_of(pipeline, key))
        plan.append(Planned(key, reason, cost, (manifest.upstream | manifest.reads).get(SHOTS)))
    return plan


def summarize(dataset: str, plan: Sequence[Planned]) -> str:
    stale, total = [step for step in plan if step.reason], sum((step.cost for step in plan), Cost())
    if not stale:
        return f"{dataset}: nothing to compute."
    lines = [f"{dataset}: {len(stale)} of {len(plan)} assets to compute. LM work: {total.lm_work or 'none'}."]
    if total.served_calls:
        lines.append(
            f"Billed: about {total.billed_input_tokens:,} input and {total.billed_output_tokens:,} output tokens, in "
            f"{total.served_calls:,} served calls. Any reasoning comes on top."
        )
    if total.local_tokens:
        lines.append(f"Local, and not billed: about {total.local_tokens:,} tokens.")
    if total.seconds:
        training = f", with {duration(total.training_seconds)} to train and index" if total.training_seconds else ""
        guess = "" if total.timed else " (a guess for small models on two cores, until these have been timed)"
        lines.append(f"Time: about {duration(total.seconds)}{training}{guess}.")
    return "\n  ".join(lines)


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


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
