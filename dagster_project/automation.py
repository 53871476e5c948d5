"""A dataset's `schedule` and `watch` start a run of those assets of a plain `epr run` that are out of date."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress

import dagster as dg

from dagster_project.assets import REPORT, Graph, asset_key, check_keys
from dagster_project.instance import fail_dead_runs
from dagster_project.jobs import COMPARE
from dagster_project.runner import name_for, plain_pipeline
from dagster_project.staleness import files_stamp, out_of_date
from epr_assets.config.project import FILE_NAME, Project
from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.methods.table import default_methods
from epr_assets.pipeline.request import steps_for

SENSOR_SECONDS = 10
_FIRST_RETRY_SECONDS = 60
_STAMP_TAG = "epr/stamp"
_UNFINISHED = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]


def build_schedules(project: Project) -> list[dg.ScheduleDefinition]:
    """A mistyped cron line costs only its own schedule. The check `readable` on `source` shows the mistake."""
    schedules = []
    for name, entry in project.entries.items():
        with suppress(EprError):
            schedules += [_schedule(name, entry.schedule)] if entry.schedule else []
    return schedules


def check_schedule(project: Project, dataset: str) -> None:
    if cron := project.entries[dataset].schedule:
        _schedule(dataset, cron)


def build_watches(project: Project) -> list[dg.SensorDefinition]:
    return [_watch(name) for name, entry in project.entries.items() if entry.watch]


def _schedule(dataset: str, cron: str) -> dg.ScheduleDefinition:
    def tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        return _busy(context.instance, dataset) or _request(context.instance, dataset)

    try:
        return dg.schedule(
            cron,
            name=name_for(dataset, "schedule"),
            job_name=COMPARE,
            execution_timezone="UTC",
            default_status=dg.DefaultScheduleStatus.RUNNING,
            description=f"Re-runs {dataset} if its data or settings have changed.",
        )(tick)
    except dg.DagsterInvalidDefinitionError as error:
        raise EprError(
            f"In {FILE_NAME}, the schedule of {dataset} is {cron!r}, which is not a cron line, so it does not run. "
            'Write minute, hour, day, month and weekday, as in "0 3 * * 1".'
        ) from error


def _watch(dataset: str) -> dg.SensorDefinition:
    @dg.sensor(
        name=name_for(dataset, "watch"),
        job_name=COMPARE,
        minimum_interval_seconds=SENSOR_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=f"Re-runs {dataset} when its examples or corrections change.",
    )
    def tick(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """The cursor is the last stamp of the files for which a run has succeeded, or none was needed."""
        now = files_stamp(Project.load(), dataset)
        if now == context.cursor:
            return dg.SkipReason(f"The files of {dataset} have not changed.")
        tries = context.instance.get_run_records(dg.RunsFilter(tags={"dagster/partition": dataset, _STAMP_TAG: now}))
        if wait := _busy(context.instance, dataset) or _backing_off(tries):
            return wait
        # A stamp can come back, as when a trace's verdict is withdrawn. Then its earlier run proves nothing.
        is_done = tries and tries[0].dagster_run.is_success and context.cursor == f"running {now}"
        done = dg.SkipReason(f"The files of {dataset} have not changed since its last run.")
        request = done if is_done else _request(context.instance, dataset, {_STAMP_TAG: now})
        context.update_cursor(now if isinstance(request, dg.SkipReason) else f"running {now}")
        return request

    return tick


def _busy(instance: dg.DagsterInstance, dataset: str) -> dg.SkipReason | None:
    fail_dead_runs(instance, Home.from_environment())
    if instance.get_run_records(dg.RunsFilter(statuses=_UNFINISHED, tags={"dagster/partition": dataset}), limit=1):
        return dg.SkipReason(f"A run of {dataset} is still under way.")
    return None


def _backing_off(tries: Sequence[dg.RunRecord]) -> dg.SkipReason | None:
    """Each run that has failed on these very files doubles the wait before the next. `tries` has the newest first."""
    if not tries or tries[0].dagster_run.is_success:
        return None
    left = tries[0].update_timestamp.timestamp() + _FIRST_RETRY_SECONDS * 2 ** min(len(tries) - 1, 10) - time.time()
    if left > 0:
        return dg.SkipReason(f"The last run on these files did not succeed. The next try is in {left / 60:.0f} min.")
    return None


def _request(
    instance: dg.DagsterInstance, dataset: str, tags: dict[str, str] | None = None
) -> dg.RunRequest | dg.SkipReason:
    with closing(plain_pipeline(Project.load(), dataset)) as pipeline:
        keys = [*steps_for(pipeline.settings, default_methods(pipeline.settings)), REPORT]
        # Files that cannot be read get a run too. It fails with the cause, where people have their alerts.
        with suppress(EprError):
            stale = out_of_date(pipeline, instance)
            keys = [key for key in keys if key in stale]
    if not keys:
        return dg.SkipReason(f"Nothing has changed: {dataset} is up to date with its examples and settings.")
    checks = check_keys(Graph.of(pipeline.project), keys)
    selection = list(map(asset_key, keys))
    return dg.RunRequest(partition_key=dataset, asset_selection=selection, asset_check_keys=checks, tags=tags)
