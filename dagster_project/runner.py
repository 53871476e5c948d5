"""Every asset is materialized in the same way: computed unless it is stored, logged to MLflow, and described."""

import logging
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import dagster as dg

from dagster_project.metadata import describe, describe_serving
from dagster_project.source import observation
from epr_assets.config.project import Project
from epr_assets.errors import EprError, TransientError
from epr_assets.methods.table import METHODS, default_methods
from epr_assets.pipeline.pipeline import Pipeline, Resources
from epr_assets.pipeline.plan import make_plan, summarize
from epr_assets.pipeline.request import steps_for
from epr_assets.pipeline.step import Step

METHODS_TAG = "epr/methods"
"""`epr run` puts its methods in this tag of the run, with spaces between them."""

Results = Iterator[dg.MaterializeResult[None]]

log = logging.getLogger("epr_assets")


class Runner:
    """The steps of one run share a runner, and so all see one state of the data and of epr.toml."""

    def __init__(self, run: dg.DagsterRun, overrides: Mapping[str, object], resources: Resources) -> None:
        self._run, self._overrides, self._resources = run, overrides, resources
        self._methods = run.tags.get(METHODS_TAG, "").split()
        self._wanted: list[str] | None = None

    @cached_property
    def pipeline(self) -> Pipeline:
        project, dataset = Project.load(), self._run.tags["dagster/partition"]
        methods = self._methods or [project.settings(dataset, self._overrides)["registry.method"], *self._selected()]
        return Pipeline(project, dataset, self._resources, self._overrides, methods)

    def _selected(self) -> list[str]:
        """Give the methods whose assets a run from the UI selects, since some need more LM scores than others."""
        if self._run.asset_selection is None:
            return list(METHODS) if self._run.job_name == "paper_tables" else []
        keys = {key.path[0] for key in self._run.asset_selection}
        return [] if self._trains_own_method(keys) else [name for name in METHODS if name in keys]

    def _trains_own_method(self, selected: Container[str]) -> bool:
        """These jobs hold the served methods of all datasets, of which each dataset trains only its own."""
        return self._run.job_name in ("train", "compare") and "promotion" in selected and not self._methods

    def observe_source(self, instance: dg.DagsterInstance) -> None:
        """Dagster notes an asset's input versions as its step starts, so this comes before the first step."""
        # The first step meets the same mistake, and fails with it where people look.
        with suppress(EprError):
            instance.report_runless_asset_event(observation(self.pipeline))

    def materialize(self, context: dg.AssetExecutionContext | dg.OpExecutionContext, step: Step) -> Results:
        """Give the asset's result, or nothing if this run has no use for the asset."""
        with failing_plainly():
            if step.key not in self._plan(context):
                context.log.info(_why_skipped(step, self.pipeline.dataset))
                return
            pipeline, scored = self.pipeline, self._resources.models.pairs_scored
            artifact, computed = pipeline.materialize(step.key)
            if computed:
                log.info("%s: %s computed in %.1f s.", pipeline.dataset, step.key, artifact.manifest.seconds)
            metadata: dict[str, Any] = describe(artifact)
            metadata |= {"computed_now": computed, "pairs_scored_now": self._resources.models.pairs_scored - scored}
            if step.key == "promotion":
                metadata |= describe_serving(pipeline.registry)
            if method := pipeline.steps[step.key].method:
                metadata["mlflow_run"] = dg.MetadataValue.url(pipeline.track(method.name, [step.key]).link)
        yield dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(artifact.manifest.fingerprint))

    def _plan(self, context: dg.AssetExecutionContext | dg.OpExecutionContext) -> list[str]:
        """Give the steps that this run wants. The first step to ask also logs their LM work and their ETA."""
        if self._wanted is None:
            pipeline, settings = self.pipeline, self.pipeline.settings
            selected = {key.to_user_string() for key in context.job_def.asset_layer.selected_asset_keys}
            if self._trains_own_method(selected):
                selected &= set(steps_for(settings, default_methods(settings)))
            allowed = {*self._methods, *settings["evaluation.costly_methods"]}
            self._wanted = [
                key
                for key, step in pipeline.steps.items()
                if key in selected and not (step.method and step.method.costly and step.method.name not in allowed)
            ]
            summary = summarize(pipeline.dataset, make_plan(pipeline, self._wanted))
            context.log.info(summary)
            log.info(summary)
        return self._wanted


@contextmanager
def failing_plainly() -> Iterator[None]:
    """Show a user's mistake by its message. Only a served LM's passing errors are left to the retry policy."""
    try:
        yield
    except TransientError as error:
        log.warning("%s", error)
        raise dg.Failure(str(error)) from error
    except EprError as error:
        raise dg.Failure(str(error), allow_retries=False) from error


def _why_skipped(step: Step, dataset: str) -> str:
    if step.method and step.method.costly:
        return f"Skipped: {step.method.name} is costly. Name it in evaluation.costly_methods to run it."
    return f"Skipped: the method that {dataset} serves does not need {step.key}."
