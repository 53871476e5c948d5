"""`epr plan` prints what a run would compute."""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict

import click
from tabulate import tabulate

from dagster_project.commands.request import Request
from epr_assets.pipeline.cost import Cost
from epr_assets.pipeline.plan import Planned, duration, make_plan, summarize

_HEADERS = ("asset", "shots", "why", "LM work", "billed in", "billed out", "local tokens", "time")


def print_plan(requests: Sequence[Request], as_json: bool) -> None:
    plans = {request.pipeline.dataset: _plan(request) for request in requests}
    if as_json:
        assets = [
            {"dataset": dataset, "asset": step.key, "reason": step.reason, **asdict(step.cost)}
            | {"max_examples": step.shots}
            for dataset, plan in plans.items()
            for step in plan
            if step.reason
        ]
        total = sum((step.cost for plan in plans.values() for step in plan), Cost())
        click.echo(json.dumps({"assets": assets, **asdict(total)}))
        return
    for dataset, plan in plans.items():
        if rows := [_row(step) for step in plan if step.reason]:
            columns = zip(_HEADERS, zip(*rows, strict=True), strict=True)
            click.echo(tabulate({name: cells for name, cells in columns if any(cells)}, "keys", intfmt=",") + "\n")
        click.echo(summarize(dataset, plan))


def _plan(request: Request) -> list[Planned]:
    """A step that several counts of examples share is planned once."""
    plan, seen = [], set()
    with closing(request.pipeline):
        for part in request.by_count():
            keys = [key for key in part.keys if part.pipeline.fingerprint(key) not in seen]
            seen |= set(map(part.pipeline.fingerprint, keys))
            plan += make_plan(part.pipeline, keys)
    return plan


def _row(step: Planned) -> tuple[object, ...]:
    cost, shots = step.cost, "" if step.shots is None else str(step.shots)
    tokens = (count or None for count in (cost.billed_input_tokens, cost.billed_output_tokens, cost.local_tokens))
    return step.key, shots, step.reason, cost.lm_work, *tokens, duration(cost.seconds) if cost.seconds else ""
