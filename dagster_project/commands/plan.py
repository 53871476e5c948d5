"""`epr plan` prints what a run would compute."""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict

import click
from tabulate import tabulate

from dagster_project.commands.request import Request
from epr_assets.pipeline.plan import Cost, make_plan, summarize


def print_plan(requests: Sequence[Request], as_json: bool) -> None:
    plans = {}
    for request in requests:
        with closing(request.pipeline) as pipeline:
            plans[pipeline.dataset] = make_plan(pipeline, request.keys)
    if as_json:
        assets = [
            {"dataset": dataset, "asset": step.key, "reason": step.reason, **asdict(step.cost)}
            for dataset, plan in plans.items()
            for step in plan
            if step.reason
        ]
        total = sum((step.cost for plan in plans.values() for step in plan), Cost())
        click.echo(json.dumps({"assets": assets, **asdict(total)}))
        return
    for dataset, plan in plans.items():
        rows = [
            (step.key, step.reason, step.cost.describe() if step.cost.tokens else "") for step in plan if step.reason
        ]
        if rows:
            click.echo(tabulate(rows, ("asset", "why", "LM work")) + "\n")
        click.echo(summarize(dataset, plan))
