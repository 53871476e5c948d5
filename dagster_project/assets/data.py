"""These assets read a dataset. Their steps are in `epr_assets/steps/examples.py`."""

import dagster as dg

from dagster_project.assets.options import options
from dagster_project.runner import Results, Runner
from dagster_project.source import SOURCE
from epr_assets.pipeline import examples as steps


@dg.asset(deps=[SOURCE], group_name="data", **options(steps.examples))
def examples(context: dg.AssetExecutionContext, runner: dg.ResourceParam[Runner]) -> Results:
    yield from runner.materialize(context, steps.examples)


@dg.asset(deps=[SOURCE], group_name="data", **options(steps.evaluation_set))
def evaluation_set(context: dg.AssetExecutionContext, runner: dg.ResourceParam[Runner]) -> Results:
    yield from runner.materialize(context, steps.evaluation_set)
