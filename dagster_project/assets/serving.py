"""These assets register a model and decide whether it is served. See `registration.py` and `promotion.py` in steps."""

from collections.abc import Sequence

import dagster as dg

from dagster_project.assets.options import after_any, options
from dagster_project.runner import Results, Runner
from epr_assets.pipeline.promotion import promotion as promote
from epr_assets.pipeline.registration import registered_model as register


def build_registered_model(searched: Sequence[str]) -> dg.AssetsDefinition:
    """`searched` names the index or the pool of each method that some dataset serves."""

    # A run may name another method to register than the graph shows, so this waits for all other methods' assets.
    @after_any(searched, priority=-1, group_name="serving", description=register.description)
    def registered_model(context: dg.OpExecutionContext, runner: Runner) -> Results:
        yield from runner.materialize(context, register)

    return registered_model


@dg.asset(deps=["registered_model"], group_name="serving", **options(promote))
def promotion(context: dg.AssetExecutionContext, runner: dg.ResourceParam[Runner]) -> Results:
    yield from runner.materialize(context, promote)
