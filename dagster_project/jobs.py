"""The jobs `train`, `compare` and `paper_tables`, and each dataset's `NAME_update`. A job runs all that it holds."""

import uuid
from collections.abc import Sequence, Set
from contextlib import closing
from typing import Any

import dagster as dg

from dagster_project.assets import REPORT, Graph, asset_key, build_assets, build_checks, check_keys
from dagster_project.instance import claiming
from dagster_project.resources import METHODS_TAG, build_resources
from dagster_project.runner import failing_plainly, name_for, plain_pipeline
from dagster_project.staleness import out_of_date
from epr_assets.config.project import Project
from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.methods.table import METHODS
from epr_assets.pipeline.request import SERVING, Request

COMPARE = "compare"


def build_jobs(graph: Graph) -> list[Any]:
    def select(keys: Sequence[str]) -> dg.AssetSelection:
        """Leaves out the checks `NAME_up_to_date`, which the sensor `freshness` evaluates after every run."""
        assets = dg.AssetSelection.assets(*map(asset_key, keys)).without_checks()
        return assets | dg.AssetSelection.checks(*check_keys(graph, keys))

    methods = [key for key in graph.offered if key not in SERVING]
    return [
        dg.define_asset_job("train", select(graph.trained), description="Train a retriever and register it."),
        dg.define_asset_job(
            COMPARE,
            select([*graph.compared, REPORT]),
            description="Train, compare with the baselines, register and report, as `epr run` does.",
        ),
        dg.define_asset_job(
            "paper_tables",
            select([*methods, REPORT]),
            description="Run every method and analysis, and register nothing. Costly methods are here if "
            "evaluation.costly_methods in epr.toml names them.",
            run_tags={METHODS_TAG: " ".join(name for name in METHODS if f"{name}/evaluation" in methods)},
        ),
        *map(_update_job, graph.partitions.get_partition_keys()),
    ]


def launch(
    request: Request,
    instance: dg.DagsterInstance,
    run_id: str,
    hooks: Set[dg.HookDefinition],
    command: Request | None = None,
) -> None:
    """Materialize the request's assets and run their checks in this process, as a run of `compare`.

    `command` is the whole `epr run`, where the request is one of its parts.
    """
    pipeline, keys, graph = request.pipeline, request.keys, Graph.of(request.pipeline.project)
    definitions = dg.Definitions(
        assets=build_assets(graph, keys),
        asset_checks=build_checks(graph, keys),
        jobs=[dg.define_asset_job(COMPARE, list(map(asset_key, keys)), hooks=hooks)],
        resources=build_resources(pipeline, command),
    )
    config = {
        "resources": {"settings": {"config": request.overrides}},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    try:
        definitions.resolve_job_def(COMPARE).execute_in_process(config, instance, pipeline.dataset, run_id=run_id)
    except dg.Failure as failure:
        raise EprError(failure.description) from failure
    except dg.DagsterExecutionInterruptedError as interruption:
        raise KeyboardInterrupt from interruption


def _update_job(dataset: str) -> dg.JobDefinition:
    """A job's assets are fixed when Dagster loads it, so this one finds the stale assets and starts a run of those."""
    about = f"Materialize exactly the assets of {dataset} that are missing or out of date."

    @dg.op(name=name_for(dataset, "stale_assets"), description=about)
    def stale_assets(context: dg.OpExecutionContext) -> None:
        log = context.log

        @dg.success_hook
        def log_progress(context: dg.HookContext) -> None:
            log.info(f"Finished {context.op.name.replace('__', '/')}.")

        with (
            claiming(context.run_id, Home.from_environment()),
            failing_plainly(),
            closing(plain_pipeline(Project.load(), dataset)) as pipeline,
        ):
            if not (stale := out_of_date(pipeline, context.instance)):
                log.info(f"{dataset} is up to date.")
                return
            run_id, reasons = str(uuid.uuid4()), "".join(f"\n{key} ({why})" for key, why in stale.items())
            log.info(f"The run {run_id[:8]} of {COMPARE} materializes {len(stale)} assets:{reasons}")
            context.add_output_metadata({"run": dg.MetadataValue.dagster_run(run_id)})
            launch(Request(pipeline, {}, [], list(stale)), context.instance, run_id, {log_progress})

    @dg.job(name=name_for(dataset, "update"), description=about)
    def update() -> None:
        stale_assets()

    return update
