"""All trained methods share these assets. Their steps are `candidates.py` and `lm_scores.py` in `epr_assets/steps`."""

import dagster as dg

from dagster_project.assets.data import examples
from dagster_project.assets.options import options
from dagster_project.runner import Results, Runner
from epr_assets.pipeline.candidates import candidate_sets as find_candidates
from epr_assets.pipeline.lm_scores import lm_scores as score_candidates


@dg.asset(deps=[examples], group_name="scoring", **options(find_candidates))
def candidate_sets(context: dg.AssetExecutionContext, runner: dg.ResourceParam[Runner]) -> Results:
    yield from runner.materialize(context, find_candidates)


@dg.asset(deps=[candidate_sets], group_name="scoring", **options(score_candidates))
def lm_scores(context: dg.AssetExecutionContext, runner: dg.ResourceParam[Runner]) -> Results:
    yield from runner.materialize(context, score_candidates)
