"""`epr run` launches a Dagster job for each dataset and count of examples, in this process, and prints the outcome."""

import logging
import uuid
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import click
import dagster as dg

from dagster_project.assets.options import asset_key
from dagster_project.commands.outcome import Outcome, print_json
from dagster_project.commands.request import Request
from dagster_project.definitions import defs
from dagster_project.instance import open_instance
from dagster_project.jobs import COMPARE, UP_TO_DATE, compared_keys
from dagster_project.runner import METHODS_TAG
from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.lm.models import Models
from epr_assets.report.conditions import SHOTS
from epr_assets.report.write import PAGE

log = logging.getLogger("epr_assets")


def run_all(requests: Sequence[Request], as_json: bool) -> None:
    # A mistake in a later dataset's files should not wait for the first dataset's run to end.
    for request in requests[1:]:
        for key in request.keys:
            request.pipeline.fingerprint(key)
    home, definitions = Home.from_environment(), defs()
    with open_instance(home) as instance, closing(Models(home)) as models:
        launcher = _Launcher(definitions, instance, models, as_json)
        outcomes = [launcher.run(request) for request in requests]
    if as_json:
        print_json(outcomes)
    log.info("Report: %s", home.report / PAGE)


@dataclass(frozen=True)
class _Launcher:
    definitions: dg.Definitions
    instance: dg.DagsterInstance
    models: Models
    """All of the command's jobs share these, so that `server.max_calls` caps their calls together."""
    as_json: bool

    def run(self, request: Request) -> Outcome:
        parts = request.by_count()
        outcome = Outcome(parts, self.instance)

        @dg.success_hook
        def print_table_once_known(context: dg.HookContext) -> None:
            if context.op.name.endswith("evaluation") and outcome.has_all_results():
                click.echo(outcome.table_once(), nl=False)

        hooks = set() if self.as_json else {print_table_once_known}

        try:
            for part in parts:
                if request.shots and any(key.endswith("/evaluation") for key in part.keys):
                    log.info("%s: %s = %s", part.pipeline.dataset, SHOTS, part.pipeline.settings[SHOTS])
                keys = [*part.keys, "report"] if part is parts[-1] else part.keys
                outcome.run_ids.append(str(uuid.uuid4()))
                self._launch(self._job(part, keys).with_hooks(hooks), part, outcome.run_ids[-1])
        finally:
            # Results that were finished are shown even if a later step, such as promotion, has failed.
            outcome.read()
            if not self.as_json:
                click.echo(outcome.table_once() + outcome.closing_words(), nl=False)
        return outcome

    def _job(self, request: Request, keys: Sequence[str]) -> dg.JobDefinition:
        """Methods that `compare` does not hold are materialized as the UI does it from the lineage page."""
        known, is_compared = self.definitions, set(request.keys) <= compared_keys(request.pipeline.project)
        job = known.resolve_job_def(COMPARE) if is_compared else known.resolve_implicit_global_asset_job_def()
        assets, every = set(map(asset_key, keys)), known.resolve_asset_graph().asset_check_keys
        checks = {check for check in every if check.asset_key in assets and check.name != UP_TO_DATE}
        return job.get_subset(asset_selection=assets, asset_check_selection=checks)

    def _launch(self, job: dg.JobDefinition, request: Request, run_id: str) -> None:
        try:
            job.execute_in_process(
                {
                    "resources": {"settings": {"config": request.overrides}},
                    "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
                },
                self.instance,
                request.pipeline.dataset,
                run_id=run_id,
                tags={METHODS_TAG: " ".join(request.methods)},
                resources={"lms": self.models},
            )
        except dg.Failure as failure:
            raise EprError(failure.description) from failure
        except dg.DagsterExecutionInterruptedError as interruption:
            raise click.Abort from interruption
