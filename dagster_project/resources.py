"""A run's resources: its settings from the launchpad, the store, the LMs, MLflow, and the runner that joins them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, Literal, get_args, get_origin

import dagster as dg
from pydantic.fields import FieldInfo

from dagster_project.instance import claiming
from dagster_project.runner import Runner
from epr_assets.config.keys import build_settings, flatten
from epr_assets.config.project import Project
from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.lm.named import Models
from epr_assets.pipeline.pipeline import Pipeline, Resources
from epr_assets.pipeline.request import Request
from epr_assets.settings import FIELDS
from epr_assets.store import Store
from epr_assets.tracking.server import TrackingServer

METHODS_TAG = "epr/methods"
"""A job's tag that lists its methods as `--method` would, since some need more LM scores than others."""


class StoreResource(dg.ConfigurableResource[Store]):
    """Artifacts are stored under EPR_HOME, in folders that are named by their fingerprints."""

    def create_resource(self, context: dg.InitResourceContext) -> Store:
        return Store(Home.from_environment().artifacts)


class LMResource(dg.ConfigurableResource[Models]):
    """The LMs stand behind one cache in EPR_HOME, so no score or answer is paid for twice."""

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Models]:
        with closing(Models(Home.from_environment())) as models:
            yield models


class MlflowResource(dg.ConfigurableResource[TrackingServer]):
    """Results and models go to the MLflow at MLFLOW_TRACKING_URI, or else to one in EPR_HOME."""

    def create_resource(self, context: dg.InitResourceContext) -> TrackingServer:
        return TrackingServer(Home.from_environment())


def build_resources(opened: Pipeline | None = None, command: Request | None = None) -> dict[str, Any]:
    """Define the resources. A run in this process passes the pipeline that it has `opened`, whose files are read."""

    @dg.resource(required_resource_keys={"settings", "store", "lms", "mlflow"})
    def runner(context: dg.InitResourceContext) -> Iterator[Runner]:
        """Computes each selected step unless its result is stored."""
        assert context.run
        home, given, tags = Home.from_environment(), context.resources, context.run.tags

        def open_pipeline() -> Pipeline:
            if not (dataset := tags.get("dagster/partition")):
                raise EprError("This run names no dataset. Choose one as the launchpad's partition.")
            resources = Resources(home, given.store, given.lms, given.mlflow)
            return Pipeline(Project.load(), dataset, resources, given.settings, tags.get(METHODS_TAG, "").split())

        with claiming(context.run.run_id, home):
            yield Runner(lambda: opened or open_pipeline(), command)

    typed = {"store": StoreResource(), "lms": LMResource(), "mlflow": MlflowResource()}
    return {"settings": _settings_resource(), "runner": runner, **typed}


def read_overrides(config: dict[str, Any]) -> dict[str, object]:
    """Return the settings that a launchpad sets, by dotted key. A mistyped key is refused with the nearest real one."""
    overrides = {key: value for key, value in flatten(config).items() if value not in (None, {})}
    try:
        build_settings(overrides)
    except EprError as error:
        # Dagster shows its own errors as they are, and buries any other under a traceback.
        raise dg.DagsterInvalidConfigError(str(error), [], {}) from None  # type: ignore[no-untyped-call]
    return overrides


def _settings_resource() -> dg.ResourceDefinition:
    """The launchpad lists each setting as `{}`, which leaves it to epr.toml. Dagster would hide a default of null.

    Dagster answers an unknown key with the whole schema, so the schema accepts any key, and `read_overrides` checks
    the keys and values as the run is launched.
    """
    settings = dg.ResourceDefinition(lambda context: context.resource_config, dg.Field(dict))
    fields = {key: dg.Field(dg.Noneable(dg.Any), {}, description=_describe(field)) for key, field in FIELDS.items()}
    about = "Overrides epr.toml for one run. A setting that is left at {} keeps its value."
    return settings.configured(read_overrides, dg.Permissive(fields), about)  # type: ignore[no-untyped-call]


def _describe(field: FieldInfo) -> str:
    choices = ", ".join(get_args(field.annotation)) if get_origin(field.annotation) is Literal else ""
    return f"{field.description} One of: {choices}." if choices else str(field.description)
