"""Schedules and sensors. Both start a run only where a fingerprint has changed, under epr.toml alone."""

from contextlib import closing

import dagster as dg

from dagster_project.assets import asset_key
from dagster_project.instance import fail_dead_runs
from dagster_project.jobs import COMPARE
from epr_assets import hashing
from epr_assets.config.project import Project
from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.pipeline.graph import default_methods, open_pipeline, steps_for

_SENSOR_SECONDS = 10
_UNFINISHED = [dg.DagsterRunStatus[name] for name in ("QUEUED", "STARTING", "STARTED")]


def build_schedules(project: Project) -> list[dg.ScheduleDefinition]:
    return [_schedule(name, entry.schedule) for name, entry in project.entries.items() if entry.schedule]


def build_sensors(project: Project) -> list[dg.SensorDefinition]:
    return [_sensor(name) for name, entry in project.entries.items() if entry.watch]


def _schedule(dataset: str, cron: str) -> dg.ScheduleDefinition:
    @dg.schedule(
        cron,
        name=f"{dataset.replace('-', '__')}_schedule",
        job_name=COMPARE,
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
        description=f"Re-runs {dataset} if its data or settings have changed.",
    )
    def tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        return _busy(context.instance, dataset) or _request(Project.load(), dataset)

    return tick


def _sensor(dataset: str) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{dataset.replace('-', '__')}_watch",
        job_name=COMPARE,
        minimum_interval_seconds=_SENSOR_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=f"Re-runs {dataset} when the examples in its files change.",
    )
    def tick(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        project = Project.load()
        content = hashing.fingerprint([path.is_file() and hashing.file_digest(path) for path in project.files(dataset)])
        if content == context.cursor:
            return dg.SkipReason(f"The files of {dataset} have not changed.")
        if busy := _busy(context.instance, dataset):
            return busy
        context.update_cursor(content)
        return _request(project, dataset)

    return tick


def _busy(instance: dg.DagsterInstance, dataset: str) -> dg.SkipReason | None:
    fail_dead_runs(instance)
    if instance.get_runs_count(dg.RunsFilter(statuses=_UNFINISHED, tags={"dagster/partition": dataset})):
        return dg.SkipReason(f"A run of {dataset} is still under way.")
    return None


def _request(project: Project, dataset: str) -> dg.RunRequest | dg.SkipReason:
    with closing(open_pipeline(project, dataset, {}, Home.from_environment())) as run:
        keys = steps_for(run, default_methods(run.settings))
        try:
            stale = next((key for key in keys if not run.find(key)), None)
        except EprError:
            # The run then fails with this error, where people look for failures and have their alerts.
            stale = "unreadable"
    if stale is None:
        return dg.SkipReason(f"Nothing has changed: all of {dataset} is stored for today's examples and settings.")
    selection = [asset_key(key) for key in [*keys, "report"]]
    return dg.RunRequest(partition_key=dataset, asset_selection=selection, tags={"epr/stale": stale.replace("/", ".")})
