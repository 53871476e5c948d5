"""A run has its settings, the store, the LMs and MLflow. The runner joins them, and assets call the runner."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import dagster as dg

from dagster_project.instance import claiming
from dagster_project.launchpad import config_schema, read_overrides
from dagster_project.runner import Runner
from epr_assets.home import Home
from epr_assets.lm.models import Models
from epr_assets.pipeline.pipeline import Resources
from epr_assets.store import Store
from epr_assets.tracking.server import TrackingServer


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


@dg.resource(config_schema=config_schema())
def settings(context: dg.InitResourceContext) -> dict[str, object]:
    """These settings override epr.toml for one run. One that is left at {} keeps its value."""
    return read_overrides(context.resource_config)


@dg.resource(required_resource_keys={"settings", "store", "lms", "mlflow"})
def runner(context: dg.InitResourceContext) -> Iterator[Runner]:
    """The runner hands each step what it asks for, and computes it unless it is stored."""
    assert context.instance and context.run
    home, given = Home.from_environment(), context.resources
    made = Runner(context.run, given.settings, Resources(home, given.store, given.lms, given.mlflow))
    with claiming(context.run.run_id, home):
        made.observe_source(context.instance)
        yield made


def build_resources() -> dict[str, Any]:
    typed = {"store": StoreResource(), "lms": LMResource(), "mlflow": MlflowResource()}
    return {"settings": settings, "runner": runner, **typed}
