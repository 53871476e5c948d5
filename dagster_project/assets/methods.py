"""Each method has the same chain of assets, from its labels to its evaluation, so a factory makes them."""

from collections.abc import Sequence

import dagster as dg

from dagster_project.assets.options import asset_key, options
from dagster_project.runner import Results, Runner
from epr_assets.pipeline.graph import ANALYSES
from epr_assets.pipeline.step import Step


def build_step_asset(step: Step, needs: Sequence[str]) -> dg.AssetsDefinition:
    method, about = step.method, options(step)
    group = "analyses" if step in ANALYSES or not method else "costly" if method.costly else method.name
    if method and step.key.endswith("/prompts"):
        about["description"] += f" They are chosen by {method.description}."

    @dg.asset(
        key=asset_key(step.key),
        deps=map(asset_key, needs),
        group_name=group,
        # The graph shows only a key's last part, and some groups hold several methods.
        kinds={method.name} if method and group != method.name else None,
        **about,
    )
    def compute(context: dg.AssetExecutionContext, runner: dg.ResourceParam[Runner]) -> Results:
        yield from runner.materialize(context, step)

    return compute
