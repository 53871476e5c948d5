"""The sensor `freshness` marks what is out of date for each dataset, and any mistake in epr.toml or in a file.

Outside a run, Dagster stores only one result for each partition of a check, ever. So each dataset has a check of its
own on every asset, `NAME_up_to_date`.
"""

import re
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta

import dagster as dg
from pydantic import BaseModel, ValidationError

from dagster_project.assets import REPORT, SOURCE, Graph, asset_key
from dagster_project.automation import SENSOR_SECONDS, check_schedule
from dagster_project.metadata import table
from dagster_project.runner import name_for, plain_pipeline
from dagster_project.staleness import Survey, served, stamp_of, statuses
from epr_assets import hashing
from epr_assets.config.project import Project
from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.store import Store
from epr_assets.tracking.registry import Registry
from epr_assets.tracking.server import TrackingServer

_READABLE = "readable"
_ENDED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
_SETTLED = timedelta(seconds=1)
"""The UI hides a check's result that is no later than the asset's materialization, and it counts whole seconds."""
_QUOTED = re.compile(r"""(?<!\w)(['"])(?:\\.|(?!\1).)*\1""")


class _Cursor(BaseModel):
    seen: str = ""
    surveys: dict[str, Survey] = {}


def datasets_in_use(project: Project) -> list[str]:
    """A built-in dataset that has never been run is left out, since reading it would download it."""
    store = Store(Home.from_environment().artifacts)
    return [name for name in project.dataset_names if name in project.entries or any(store.folders(name))]


def build_freshness_checks(project: Project, graph: Graph) -> dg.AssetsDefinition:
    specs = [dg.AssetCheckSpec(_READABLE, asset=SOURCE, description="epr.toml and the datasets' files can be read.")]
    keys = list(map(asset_key, [SOURCE, *graph.offered, REPORT]))
    for dataset in datasets_in_use(project):
        name, job = name_for(dataset, "up_to_date"), name_for(dataset, "update")
        about = f"Fails where {dataset} is out of date. To update it, [launch {job}](/guess/{job}/playground)."
        specs += [dg.AssetCheckSpec(name, asset=key, description=about) for key in keys]

    @dg.multi_asset_check(specs=specs, can_subset=True, op_tags={"dagster/priority": "-3"})
    def freshness_checks(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        for result in _evaluate(context.instance, {}):
            if dg.AssetCheckKey(result.asset_key, result.check_name) in context.selected_asset_check_keys:
                yield dg.AssetCheckResult(
                    asset_key=result.asset_key,
                    check_name=result.check_name,
                    passed=result.passed,
                    severity=result.severity,
                    description=result.description,
                    metadata=result.metadata,
                )

    return freshness_checks


@dg.sensor(minimum_interval_seconds=SENSOR_SECONDS, default_status=dg.DefaultSensorStatus.RUNNING)
def freshness(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Marks the assets that are out of date for each dataset, and any mistake in epr.toml or in a dataset's files."""
    try:
        cursor = _Cursor.model_validate_json(context.cursor or "")
    except ValidationError:
        cursor = _Cursor()
    if (seen := _glance(context.instance)) == cursor.seen:
        return dg.SensorResult(skip_reason="Nothing has been saved or run since the last look.")
    results, cursor.seen = list(_evaluate(context.instance, cursor.surveys)), seen
    return dg.SensorResult(asset_events=[*results], cursor=cursor.model_dump_json())


def _glance(instance: dg.DagsterInstance) -> str:
    """Hash all that can change a check's result, without reading any dataset."""
    ended = dg.RunsFilter(statuses=_ENDED, updated_before=datetime.now(UTC) - _SETTLED)
    runs = [record.dagster_run.run_id for record in instance.get_run_records(ended, 1, "update_timestamp")]
    try:
        project = Project.load()
    except EprError as error:
        return hashing.fingerprint(str(error))
    datasets, mlflow = datasets_in_use(project), TrackingServer(Home.from_environment())
    # A remote MLflow could stall every tick, so a rollback there shows only with the next run or edit.
    champions = [] if mlflow.is_remote else [served(Registry(mlflow, name)) for name in datasets]
    return hashing.fingerprint(runs, [stamp_of(project, name) for name in datasets], champions)


def _evaluate(instance: dg.DagsterInstance, surveys: dict[str, Survey]) -> Iterator[dg.AssetCheckEvaluation]:
    """Yield the result of every check. `surveys` spares the reading of unchanged datasets, and is updated."""
    mistakes = []
    try:
        project = Project.load()
        for dataset in datasets_in_use(project):
            try:
                with closing(plain_pipeline(project, dataset)) as pipeline:
                    yield from _up_to_date(dataset, statuses(pipeline, instance, surveys.setdefault(dataset, Survey())))
            except EprError as error:
                name, about = name_for(dataset, "up_to_date"), f"Unknown: see the check {_READABLE}."
                yield dg.AssetCheckEvaluation(asset_key(SOURCE), name, False, description=about)
                # Dagster cannot delete the result of a sensor's check, so it must not quote a row.
                told = _QUOTED.sub("'...'", str(error))
                mistakes.append(told if told == str(error) else f"{told} `epr plan {dataset}` shows what is left out.")
        for dataset in project.entries:
            check_schedule(project, dataset)
    except EprError as error:
        mistakes.append(str(error))
    yield dg.AssetCheckEvaluation(asset_key(SOURCE), _READABLE, not mistakes, description=" ".join(mistakes))


def _up_to_date(dataset: str, reasons: dict[str, str]) -> Iterator[dg.AssetCheckEvaluation]:
    """Yield each asset's result, and one on `source` that lists all that are out of date."""
    name, warn = name_for(dataset, "up_to_date"), dg.AssetCheckSeverity.WARN
    for key, why in reasons.items():
        told = f"Out of date for {dataset} ({why})." if why else "Up to date."
        yield dg.AssetCheckEvaluation(asset_key(key), name, not why, severity=warn, description=told)
    stale = [{"asset": key, "why": why} for key, why in reasons.items() if why]
    told = f"{len(stale)} of the {len(reasons)} assets of {dataset} are out of date."
    listed = {"out_of_date": table(stale)} if stale else {}
    yield dg.AssetCheckEvaluation(asset_key(SOURCE), name, not stale, listed, severity=warn, description=told)
