"""Materializes an asset: computes its step unless the result is stored, logs it to MLflow, and describes it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import dagster as dg

from dagster_project.metadata import describe, describe_report, describe_serving
from epr_assets.config.project import Project
from epr_assets.errors import EprError, TransientError
from epr_assets.home import Home
from epr_assets.methods.table import METHODS
from epr_assets.pipeline.pipeline import Pipeline, Resources
from epr_assets.pipeline.plan import make_plan, summarize
from epr_assets.pipeline.reporting import note_removed_rows, publish_report
from epr_assets.pipeline.request import Request
from epr_assets.report.results import results_of
from epr_assets.report.write import PAGE
from epr_assets.settings import RESULT_KEYS
from epr_assets.store import Artifact

OVERRIDDEN = "overridden_settings"
"""The metadata that names the settings in which a run differs from epr.toml."""

_RETRY_SECONDS = (5, 15)

log = logging.getLogger("epr_assets")


class Runner:
    """The steps of a run share one runner, so they all see one state of the dataset's files and of epr.toml."""

    def __init__(self, open_pipeline: Callable[[], Pipeline], command: Request | None = None) -> None:
        """`command` is the `epr run` that this run is a part of. The report's advice then follows that command."""
        self._open_pipeline, self._command, self._has_plan = open_pipeline, command, False

    @cached_property
    def pipeline(self) -> Pipeline:
        """Opened by the first step, so that a mistake in epr.toml fails that step with a plain message."""
        return self._open_pipeline()

    def materialize(self, context: dg.AssetExecutionContext, key: str) -> dg.MaterializeResult[None]:
        with failing_plainly(), _retrying(context.retry_number):
            pipeline = self.pipeline
            if not self._has_plan:
                self._log_plan(context)
            models = pipeline.resources.models
            scored = models.pairs_scored
            artifact, computed = pipeline.materialize(key)
            if computed:
                log.info("%s: %s computed in %.1f s.", pipeline.dataset, key, artifact.manifest.seconds)
            metadata: dict[str, Any] = describe(artifact, with_rows=not pipeline.project.is_own(pipeline.dataset))
            metadata |= {"computed_now": computed, "pairs_scored_now": models.pairs_scored - scored}
            if key == "promotion":
                metadata |= describe_serving(pipeline.registry)
            if method := pipeline.steps[key].method:
                metadata["mlflow_run"] = dg.MetadataValue.url(pipeline.track(method.name, [key]).link)
        return self._result(metadata, artifact.manifest.fingerprint)

    def write_report(self) -> dg.MaterializeResult[None]:
        with failing_plainly():
            pipeline, resources = self.pipeline, self.pipeline.resources
            evaluations = self._command.evaluations() if self._command else list(self._stored_evaluations())
            is_plain = self._command.is_plain if self._command else not self._overridden
            note_removed_rows(pipeline)
            fingerprint, page = publish_report(resources, evaluations, is_plain)
            results = [result for evaluation in evaluations for result in results_of(evaluation)]
            links = {"report": page, "mlflow_runs": resources.mlflow.experiment_links().get(pipeline.dataset)}
        return self._result(describe_report(results, links, resources.home.report / PAGE), fingerprint)

    @cached_property
    def _overridden(self) -> list[str]:
        ours, usual = self.pipeline.settings.values, self.pipeline.project.settings(self.pipeline.dataset).values
        return sorted(key for key in RESULT_KEYS if ours[key] != usual[key])

    def _result(self, metadata: dict[str, Any], fingerprint: str) -> dg.MaterializeResult[None]:
        if self._overridden:
            metadata[OVERRIDDEN] = ", ".join(self._overridden)
        return dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(fingerprint))

    def _log_plan(self, context: dg.AssetExecutionContext) -> None:
        """Log the run's LM work and time. A run that lacks an upstream asset fails here, before it pays for any."""
        pipeline, selected = self.pipeline, context.job_def.asset_layer.selected_asset_keys
        keys = [key for key in pipeline.steps if dg.AssetKey.from_user_string(key) in selected]
        if missing := [key for key in pipeline.lineage(keys) if key not in keys and not pipeline.stored(key)]:
            raise EprError(
                f"This run of {pipeline.dataset} needs assets that it does not select, and that are not stored for "
                f"this data and these settings: {', '.join(missing)}. Select those too, or launch the job "
                f"{name_for(pipeline.dataset, 'update')}, which runs all that the dataset needs."
            )
        summary = summarize(pipeline.dataset, make_plan(pipeline, keys))
        context.log.info(summary)
        log.info(summary)
        self._has_plan = True

    def _stored_evaluations(self) -> Iterator[Artifact]:
        """Yield those stored for this run's settings. Fingerprinting a method that never ran could need the Hub."""
        for key in (f"{name}/evaluation" for name in METHODS):
            if any(self.pipeline.store.folders(self.pipeline.dataset, key)):
                with suppress(EprError):
                    yield self.pipeline.artifact(key)


def plain_pipeline(project: Project, dataset: str) -> Pipeline:
    """Open a dataset under epr.toml alone. Its files are not read until a fingerprint needs them."""
    return Pipeline(project, dataset, Resources.at(Home.from_environment()))


def name_for(dataset: str, purpose: str) -> str:
    """Name a dataset's job, check, schedule or sensor, as in `faq_watch`."""
    return f"{dataset.replace('-', '__')}_{purpose}"


@contextmanager
def failing_plainly() -> Iterator[None]:
    """Fail the step with an `EprError`'s message."""
    try:
        yield
    except EprError as error:
        raise dg.Failure(str(error)) from error


@contextmanager
def _retrying(retries: int) -> Iterator[None]:
    """Have Dagster retry a served LM's transient error. A `RetryPolicy` would also retry a bug, or Ctrl-C."""
    try:
        yield
    except TransientError as error:
        if retries == len(_RETRY_SECONDS):
            raise
        log.warning("%s", error)
        raise dg.RetryRequested(len(_RETRY_SECONDS), _RETRY_SECONDS[retries]) from error
