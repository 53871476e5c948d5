"""`epr run` launches a Dagster job for each dataset, in this process, and prints what its runs recorded."""

import logging
import uuid
from collections.abc import Sequence

import click
import dagster as dg

from dagster_project.assets.options import asset_key
from dagster_project.commands.outcome import Outcome, print_json, read_outcome
from dagster_project.commands.request import Request
from dagster_project.definitions import defs
from dagster_project.instance import open_instance
from dagster_project.jobs import COMPARE, UP_TO_DATE, compared_keys
from dagster_project.runner import METHODS_TAG
from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.report.write import PAGE

log = logging.getLogger("epr_assets")


def run_all(requests: Sequence[Request], as_json: bool) -> None:
    # A mistake in a later dataset's files should not wait for the first dataset's run to end.
    for request in requests[1:]:
        for key in request.keys:
            request.pipeline.fingerprint(key)
    home, definitions = Home.from_environment(), defs()
    outcomes: list[Outcome] = []
    with open_instance(home) as instance:
        for request in requests:
            run_id = str(uuid.uuid4())
            try:
                _launch(request, definitions, instance, run_id)
            finally:
                # Results that were finished are shown even if a later step, such as promotion, has failed.
                outcomes.append(read_outcome(request, instance, run_id))
                if not as_json and (text := outcomes[-1].describe()):
                    click.echo(text)
    if as_json:
        print_json(outcomes)
    log.info("Report: %s", home.report / PAGE)


def _launch(request: Request, definitions: dg.Definitions, instance: dg.DagsterInstance, run_id: str) -> None:
    """Methods that `compare` does not hold are materialized as the UI does it from the lineage page."""
    is_compared = set(request.keys) <= compared_keys(request.pipeline.project)
    job = definitions.resolve_job_def(COMPARE) if is_compared else definitions.resolve_implicit_global_asset_job_def()
    assets = {asset_key(key) for key in [*request.keys, "report"]}
    every = definitions.resolve_asset_graph().asset_check_keys
    checks = {check for check in every if check.asset_key in assets and check.name != UP_TO_DATE}
    try:
        job.get_subset(asset_selection=assets, asset_check_selection=checks).execute_in_process(
            {
                "resources": {"settings": {"config": request.overrides}},
                "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
            },
            instance,
            request.pipeline.dataset,
            run_id=run_id,
            tags={METHODS_TAG: " ".join(request.methods)},
        )
    except dg.Failure as failure:
        raise EprError(failure.description) from failure
    except dg.DagsterExecutionInterruptedError as interruption:
        raise click.Abort from interruption
