"""The `report` asset writes the HTML page, and sets the dataset's methods side by side in Dagster too."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import dagster as dg

from dagster_project.assets.options import after_any
from dagster_project.metadata import table
from dagster_project.runner import Results, Runner, failing_plainly
from epr_assets.errors import EprError
from epr_assets.methods.table import METHODS
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.reporting import publish_report
from epr_assets.report.results import Result, results_of
from epr_assets.report.tables import table_rows
from epr_assets.report.write import PAGE


def build_report(needs: Sequence[str]) -> dg.AssetsDefinition:
    """Optional methods are not among `needs`, since Dagster warns of an upstream that was never materialized."""

    @after_any(needs, priority=-2, group_name="report")
    def report(context: dg.OpExecutionContext, runner: Runner) -> Results:
        """The methods stand side by side here. One HTML page and one CSV file hold every stored evaluation."""
        with failing_plainly():
            pipeline, home = runner.pipeline, runner.pipeline.resources.home
            results = _todays_results(pipeline)
            fingerprint, link = publish_report(pipeline.resources, [result.artifact for result in results])
            links = {"report": link, "mlflow_runs": pipeline.resources.mlflow.experiment_links().get(pipeline.dataset)}
        rows = table_rows(results)
        metadata: dict[str, Any] = {name: dg.MetadataValue.url(url) for name, url in links.items() if url}
        metadata["path"] = dg.MetadataValue.path(home.report / PAGE)
        yield dg.MaterializeResult(
            metadata={"methods": table(rows), **metadata} if rows else metadata,
            data_version=dg.DataVersion(fingerprint),
        )

    return report


def _todays_results(pipeline: Pipeline) -> list[Result]:
    """A method that has never been evaluated is not looked at, since its fingerprint may need the Hub."""
    results = []
    for key in (f"{name}/evaluation" for name in METHODS):
        if any(pipeline.store.folders(pipeline.dataset, key)):
            with suppress(EprError):
                results += results_of(pipeline.artifact(key))
    return sorted(results, key=lambda result: result.row["lm"])
