"""The one resource: the settings of a run, and the pipeline that they make."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import dagster as dg
from pydantic import BaseModel

from dagster_project.instance import claim_run
from epr_assets.config.project import Project
from epr_assets.config.settings import Settings, flatten
from epr_assets.home import Home
from epr_assets.pipeline.graph import open_pipeline
from epr_assets.pipeline.pipeline import Pipeline


class RunState:
    """Shared by the steps of one run, which therefore all see one state of the data and of epr.toml."""

    def __init__(self, overrides: dict[str, object], pipeline: Pipeline | None = None) -> None:
        self._overrides, self._pipeline = overrides, pipeline
        self.planned = False

    def pipeline(self, dataset: str) -> Pipeline:
        if self._pipeline is None:
            self._pipeline = open_pipeline(Project.load(), dataset, self._overrides, Home.from_environment())
        return self._pipeline

    def close(self) -> None:
        if self._pipeline:
            self._pipeline.close()


def settings_resource(pipeline: Pipeline | None = None) -> dg.ResourceDefinition:
    """The command line hands in its own pipeline, to read the results from afterwards."""

    @dg.resource(config_schema=_schema(Settings), description="Settings that override epr.toml for this run.")
    def settings(context: dg.InitResourceContext) -> Iterator[RunState]:
        if context.instance and context.run:
            claim_run(context.instance, context.run.run_id)
        with closing(RunState(flatten(context.resource_config), pipeline)) as state:
            yield state

    return settings


def _schema(model: type[BaseModel]) -> dict[str, dg.Field]:
    """No field has a default here, so that what the launchpad leaves out comes from epr.toml and the profile."""
    fields = {}
    for name, field in model.model_fields.items():
        inner: Any = _schema(type(field.default)) if isinstance(field.default, BaseModel) else dg.Any
        fields[name] = dg.Field(inner, is_required=False, description=field.description)
    return fields
