"""Every step of `epr_assets` as an asset with one partition a dataset, and the report."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import dagster as dg

from dagster_project.metadata import show
from dagster_project.resources import RunState
from epr_assets.config.project import Project
from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.methods.table import SERVABLE
from epr_assets.pipeline.graph import COSTLY, all_steps, default_methods, is_allowed, open_pipeline, steps_for
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.plan import make_plan, summarize
from epr_assets.pipeline.step import Step
from epr_assets.report.write import PAGE, write_report
from epr_assets.steps.analyses import ANALYSES
from epr_assets.tracking.runs import track, track_report
from epr_assets.tracking.server import TrackingServer

log = logging.getLogger("epr_assets")


def asset_key(key: str) -> dg.AssetKey:
    return dg.AssetKey(key.split("/"))


def build_assets(project: Project) -> list[dg.AssetsDefinition]:
    partitions = dg.StaticPartitionsDefinition(project.dataset_names)
    served = sorted({project.settings(name).registry.method for name in project.dataset_names})
    steps = all_steps(served[0])
    needs = {"registered_model": [SERVABLE[method].source for method in served]}
    assets = [_asset(step, needs.get(key, step.needs), partitions) for key, step in steps.items()]
    compared = {key for key in compared_keys(project) if key.endswith("/evaluation") or steps[key] in ANALYSES}
    return [*assets, _report(sorted(compared), partitions)]


def compared_keys(project: Project) -> set[str]:
    """The steps of a plain `epr run`, for any of the datasets."""
    return {key for run in plain_pipelines(project) for key in steps_for(run, default_methods(run.settings))}


def plain_pipelines(project: Project) -> list[Pipeline]:
    return [open_pipeline(project, name, {}, Home.from_environment()) for name in project.dataset_names]


def _group(step: Step) -> str:
    if step.key in ("registered_model", "promotion"):
        return "serving"
    if step in ANALYSES:
        return "analyses"
    if step.method is None:
        return "data"
    return "costly" if step.method in COSTLY else step.method


def _asset(step: Step, needs: Iterable[str], partitions: dg.StaticPartitionsDefinition) -> dg.AssetsDefinition:
    key = asset_key(step.key)
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        checks = [
            dg.AssetCheckSpec(
                check.name, asset=key, description=check.description, blocking=True, partitions_def=partitions
            )
            for check in filter(None, [step.check])
        ]

    @dg.multi_asset(
        name=step.key.replace("/", "__"),
        specs=[
            dg.AssetSpec(
                key,
                deps=map(asset_key, needs),
                description=step.description,
                group_name=_group(step),
                # The graph shows only a key's last part, and some groups hold several methods.
                kinds={step.method} if step.method and _group(step) in ("costly", "analyses") else None,
                partitions_def=partitions,
                code_version=str(step.version),
                skippable=step.method in COSTLY,
            )
        ],
        check_specs=checks,
        # Only then may a costly asset's check be left out with it.
        can_subset=step.method in COSTLY,
        required_resource_keys={"settings"},
        pool="models" if step.uses_models else None,
        # A run may name another method to register than the graph shows, so this waits for all others.
        op_tags={"dagster/priority": "-1"} if step.key == "registered_model" else None,
    )
    def compute(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None]]:
        with _failing_plainly():
            run = _planned_pipeline(context)
            if is_allowed(run, step.key):
                yield _materialize(run, run.steps[step.key])
            else:
                context.log.info(f"Skipped: {step.method} is costly. Name it in evaluation.costly_methods to run it.")

    return compute


def _planned_pipeline(context: dg.AssetExecutionContext) -> Pipeline:
    """The first step of a run logs the LM work and the ETA of all of it."""
    state: RunState = context.resources.settings
    run = state.pipeline(context.partition_key)
    if not state.planned:
        state.planned = True
        selected = {key.to_user_string() for key in context.job_def.asset_layer.selected_asset_keys}
        summary = summarize(
            run.dataset, make_plan(run, [key for key in run.steps if key in selected and is_allowed(run, key)])
        )
        context.log.info(summary)
        log.info(summary)
    return run


def _materialize(run: Pipeline, step: Step) -> dg.MaterializeResult[None]:
    artifact, computed = run.materialize(step.key)
    if computed:
        log.info("%s: %s computed in %.1f s.", run.dataset, step.key, artifact.manifest.seconds)
    metadata = show(artifact) | {"computed_now": computed}
    if step.method:
        metadata["mlflow_run"] = dg.MetadataValue.url(run.tracking.link(track(run, step.method, [step.key]).page))
    checks = []
    if step.check:
        violations = step.check.violations(run)
        checks = [
            dg.AssetCheckResult(passed=not violations, check_name=step.check.name, metadata={"violations": violations})
        ]
    version = dg.DataVersion(artifact.manifest.fingerprint)
    return dg.MaterializeResult(metadata=metadata, data_version=version, check_results=checks)


def _report(needs: Iterable[str], partitions: dg.StaticPartitionsDefinition) -> dg.AssetsDefinition:
    # Optional methods are not among its deps: Dagster skips an asset whose upstream was skipped, and its UI warns of
    # failure where one was never materialized. It runs last instead, and reads whatever is stored.
    @dg.asset(
        deps=map(asset_key, needs), group_name="report", partitions_def=partitions, op_tags={"dagster/priority": "-2"}
    )
    def report() -> dg.MaterializeResult[None]:
        """One HTML page and a CSV file with every stored evaluation. Each partition writes the same one."""
        home = Home.from_environment()
        with _failing_plainly():
            fingerprint, server = write_report(home), TrackingServer(home)
            link = server.link(f"{track_report(server, fingerprint, home.report).page}/artifacts/{PAGE}")
        metadata = {"report": dg.MetadataValue.url(link), "path": dg.MetadataValue.path(home.report / PAGE)}
        return dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(fingerprint))

    return report


@contextmanager
def _failing_plainly() -> Iterator[None]:
    try:
        yield
    except EprError as error:
        raise dg.Failure(str(error), allow_retries=False) from error
