"""`epr run`."""

import json
import logging
from collections.abc import Sequence
from typing import Any

import click
import dagster as dg
from tabulate import tabulate

from dagster_project.assets import asset_key, build_assets
from dagster_project.commands.request import Request
from dagster_project.commands.results import HEADERS, comparison_rows, stored_results
from dagster_project.instance import open_instance
from dagster_project.resources import settings_resource
from epr_assets.config.layers import nest
from epr_assets.errors import EprError
from epr_assets.report.results import Result
from epr_assets.report.write import PAGE
from epr_assets.tracking.runs import track

log = logging.getLogger("epr_assets")


def run_all(requests: Sequence[Request], as_json: bool) -> None:
    home = requests[0].pipeline.home
    assets = build_assets(requests[0].pipeline.project)
    with open_instance(home) as instance:
        for request in requests:
            _execute(request, assets, instance)
    if as_json:
        rows = [row for request in requests for row in _json_rows(request)]
        scored = sum(request.pipeline.models.pairs_scored for request in requests)
        click.echo(json.dumps({"results": rows, "lm_pairs_scored": scored}))
    else:
        for request in requests:
            click.echo(_describe(request))
    log.info("Report: %s", home.report / PAGE)


def _execute(request: Request, assets: Sequence[dg.AssetsDefinition], instance: dg.DagsterInstance) -> None:
    try:
        dg.materialize(
            assets,
            selection=[asset_key(key) for key in [*request.keys, "report"]],
            partition_key=request.pipeline.dataset,
            instance=instance,
            resources={"settings": settings_resource(request.pipeline)},
            run_config={
                "resources": {"settings": {"config": nest(request.overrides)}},
                "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
            },
        )
    except dg.Failure as failure:
        raise EprError(failure.description) from failure
    except dg.DagsterExecutionInterruptedError as interruption:
        raise click.Abort from interruption


def _json_rows(request: Request) -> list[dict[str, Any]]:
    rows = [result.row for result in stored_results(request)]
    return [row | {"run_id": track(request.pipeline, row["method"], []).run_id} for row in rows]


def _describe(request: Request) -> str:
    run, results = request.pipeline, stored_results(request)
    lines = [
        _table([result for result in results if result.row["lm"] == lm]) for lm in run.settings.inference_lms if results
    ]
    for name in request.methods:
        if note := run.artifact(f"{name}/evaluation").summary.values.get("note"):
            lines.append(f"{run.dataset}, {name}: {note}")
    if "promotion" in request.keys:
        uri, decided = run.artifact("registered_model").summary.values["model_uri"], run.artifact("promotion")
        lines.append(
            f"Registered {run.settings.registry.method} as {uri}. Last decision: {decided.summary.values['decision']}"
        )
    return "\n".join(lines)


def _table(results: Sequence[Result]) -> str:
    first, about = results[0].row, results[0].artifact.summary.values
    table = tabulate(comparison_rows(results), ("method", f"{first['metric']} %", *HEADERS), floatfmt=".1f")
    return (
        f"\n{first['dataset']}, {first['split']} split, answered by {first['lm']} (profile {first['profile']})\n"
        f"Pool: {about['pool']}.\n\n{table}\n"
    )
