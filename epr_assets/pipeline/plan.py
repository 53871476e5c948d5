"""A plan says what a run would compute, why, and what that would cost."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from tabulate import tabulate

from epr_assets.pipeline.cost import Cost, cost_of
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.request import Request
from epr_assets.report.conditions import SHOTS
from epr_assets.report.results import Shots

_HEADERS = ("asset", "shots", "why", "LM work", "billed in", "billed out", "local tokens", "time")


@dataclass(frozen=True)
class Planned:
    key: str
    reason: str | None
    """Why the step would be computed, or None if it is stored."""
    cost: Cost
    shots: Shots | None
    """The count of examples, if the step depends on one."""


def make_plan(pipeline: Pipeline, keys: Sequence[str]) -> list[Planned]:
    plan = []
    for key in keys:
        manifest = pipeline.manifest(key)
        reason, cost = (None, Cost()) if pipeline.current(key) else (why_stale(pipeline, key), cost_of(pipeline, key))
        plan.append(Planned(key, reason, cost, (manifest.upstream | manifest.reads).get(SHOTS)))
    return plan


def plan_request(request: Request) -> list[Planned]:
    """A step that several counts of examples share is planned once."""
    plan, seen = [], set()
    for part in request.parts:
        keys = [key for key in part.keys if part.pipeline.fingerprint(key) not in seen]
        seen |= set(map(part.pipeline.fingerprint, keys))
        plan += make_plan(part.pipeline, keys)
    return plan


def plan_json(plans: Mapping[str, Sequence[Planned]]) -> dict[str, object]:
    assets = [
        {"dataset": dataset, "asset": step.key, "reason": step.reason, **asdict(step.cost), "max_examples": step.shots}
        for dataset, plan in plans.items()
        for step in plan
        if step.reason
    ]
    return {"assets": assets, **asdict(sum((step.cost for plan in plans.values() for step in plan), Cost()))}


def plan_text(dataset: str, plan: Sequence[Planned]) -> str:
    """Return a table of the steps to compute, without its empty columns, and the summary."""
    if not (rows := [_row(step) for step in plan if step.reason]):
        return summarize(dataset, plan)
    columns = {name: cells for name, cells in zip(_HEADERS, zip(*rows, strict=True), strict=True) if any(cells)}
    return f"{tabulate(columns, 'keys', intfmt=',')}\n\n{summarize(dataset, plan)}"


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
    """Say why a step has no current result, by comparing its manifest with that of its newest stored result."""
    now = pipeline.manifest(key)
    if pipeline.stored(key):
        return "the champion has changed since" if key == "promotion" else "MLflow does not hold it"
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


def _row(step: Planned) -> tuple[object, ...]:
    cost, shots = step.cost, "" if step.shots is None else str(step.shots)
    tokens = (count or None for count in (cost.billed_input_tokens, cost.billed_output_tokens, cost.local_tokens))
    return step.key, shots, step.reason, cost.lm_work, *tokens, duration(cost.seconds) if cost.seconds else ""
