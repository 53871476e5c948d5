"""Schedules and sensors start a run only where some asset is out of date under epr.toml."""

import time
from contextlib import closing, suppress

import dagster as dg

from dagster_project.assets.options import asset_key
from dagster_project.instance import fail_dead_runs
from dagster_project.jobs import COMPARE
from dagster_project.source import plain_pipeline
from epr_assets import hashing
from epr_assets.config.project import FILE_NAME, Project
from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.methods.table import default_methods
from epr_assets.pipeline.request import steps_for

_SENSOR_SECONDS = 10
_FIRST_RETRY_SECONDS = 60
_UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "STARTING", "STARTED")]


def build_schedules(project: Project) -> list[dg.ScheduleDefinition]:
    """A mistyped cron line costs only its own schedule. The check `readable` on `source` shows the mistake."""
    schedules = []
    for name, entry in project.entries.items():
        with suppress(EprError):
            schedules += [_schedule(name, entry.schedule)] if entry.schedule else []
    return schedules


def check_schedule(project: Project, dataset: str) -> None:
    if (entry := project.entries.get(dataset)) and entry.schedule:
        _schedule(dataset, entry.schedule)


def build_sensors(project: Project) -> list[dg.SensorDefinition]:
    return [_sensor(name) for name, entry in project.entries.items() if entry.watch]


def _schedule(dataset: str, cron: str) -> dg.ScheduleDefinition:
    def tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        return _busy(context.instance, dataset) or _request(Project.load(), dataset)

    try:
        return dg.schedule(
            cron,
            name=f"{dataset.replace('-', '__')}_schedule",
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


def _sensor(dataset: str) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{dataset.replace('-', '__')}_watch",
        job_name=COMPARE,
        minimum_interval_seconds=_SENSOR_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=f"Re-runs {dataset} when the examples in its files change.",
    )
    def tick(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """The cursor names the last content of the files for which every asset was found stored."""
        project = Project.load()
        content = hashing.fingerprint([path.is_file() and hashing.file_digest(path) for path in project.files(dataset)])
        if content == context.cursor:
            return dg.SkipReason(f"The files of {dataset} have not changed.")
        if wait := _busy(context.instance, dataset) or _backing_off(context.instance, dataset, content):
            return wait
        request = _request(project, dataset, {"epr/content": content})
        # Until a run has succeeded, even the files' earlier content needs another look.
        context.update_cursor(content if isinstance(request, dg.SkipReason) else "pending")
        return request

    return tick


def _busy(instance: dg.DagsterInstance, dataset: str) -> dg.SkipReason | None:
    fail_dead_runs(instance, Home.from_environment())
    if instance.get_runs_count(dg.RunsFilter(statuses=_UNFINISHED, tags={"dagster/partition": dataset})):
        return dg.SkipReason(f"A run of {dataset} is still under way.")
    return None


def _backing_off(instance: dg.DagsterInstance, dataset: str, content: str) -> dg.SkipReason | None:
    """Each run that has not finished the work on these very files doubles the wait before the next."""
    tries = instance.get_run_records(dg.RunsFilter(tags={"dagster/partition": dataset, "epr/content": content}))
    if not tries or tries[0].dagster_run.is_success:
        return None
    left = tries[0].update_timestamp.timestamp() + _FIRST_RETRY_SECONDS * 2 ** min(len(tries) - 1, 10) - time.time()
    if left > 0:
        return dg.SkipReason(f"The last run on these files did not succeed. The next try is in {left / 60:.0f} min.")
    return None


def _request(project: Project, dataset: str, tags: dict[str, str] | None = None) -> dg.RunRequest | dg.SkipReason:
    with closing(plain_pipeline(project, dataset)) as pipeline:
        keys = steps_for(pipeline.settings, default_methods(pipeline.settings))
        try:
            stale = next((key for key in keys if not pipeline.current(key)), None)
        except EprError:
            # The run then fails with this error, where people look for failures and have their alerts.
            stale = "unreadable"
    if stale is None:
        return dg.SkipReason(f"Nothing has changed: all of {dataset} is stored for today's examples and settings.")
    selection = [asset_key(key) for key in [*keys, "report"]]
    tags = {"epr/stale": stale.replace("/", "."), **(tags or {})}
    return dg.RunRequest(partition_key=dataset, asset_selection=selection, tags=tags)
