"""This lists the steps, and gives each method its chain of them. The edges follow from the steps' parameters."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from epr_assets.methods.feedback import Feedback, LMFeedback
from epr_assets.methods.method import Method, Ranker, Recipe, SearchRanker
from epr_assets.methods.table import METHODS
from epr_assets.steps.analyses import copy_distance, copying, embedding_map, side_by_side
from epr_assets.steps.candidates import CandidateSets, candidate_sets
from epr_assets.steps.encoders import contrastive_encoders, ranking_encoder
from epr_assets.steps.evaluation import evaluation
from epr_assets.steps.examples import evaluation_set, examples
from epr_assets.steps.index import PretrainedSearch, TrainedSearch, pretrained_index, trained_index, weighted_index
from epr_assets.steps.labels import labels
from epr_assets.steps.lm_scores import LMScores, lm_scores
from epr_assets.steps.predictions import looked_up, predictions
from epr_assets.steps.promotion import promotion
from epr_assets.steps.prompts import prompts
from epr_assets.steps.registration import registered_model
from epr_assets.steps.step import Step
from epr_assets.steps.surrogate import surrogate

SHARED = [examples, evaluation_set, candidate_sets, lm_scores]

RECIPES: dict[Recipe | None, list[Step]] = {
    None: [],
    "pretrained": [pretrained_index],
    "contrastive": [labels, contrastive_encoders, trained_index],
    "ranking": [surrogate, ranking_encoder, weighted_index],
}

ANALYSES = [
    analysis.of(METHODS[name])
    for name in ("epr", "epr_plus")
    for analysis in (copying, copy_distance, embedding_map, side_by_side)
]
"""Nothing needs an analysis. It runs whenever a run has all that it needs, but the costly map only if asked for."""


def chain(method: Method, recipe: Sequence[Step] | None = None) -> list[Step]:
    """Give the method's own steps, down to its evaluation."""
    retrieving = replace(prompts, uses_models=method.costly or method.recipe is not None)
    steps = [*(recipe or RECIPES[method.recipe]), retrieving, looked_up if method.looks_up else predictions, evaluation]
    scored_by_lm: dict[type, type] = {CandidateSets: LMScores} if method.feedback is LMFeedback else {}
    return [one.of(method, _uses(method) | (scored_by_lm if one is labels else {})) for one in steps]


def all_steps(served: str) -> dict[str, Step]:
    """Give every step by its key, upstream first. `served` names the method that is registered."""
    chains = [one for method in METHODS.values() for one in chain(method)]
    serving = [one.of(METHODS[served], _uses(METHODS[served])) for one in (registered_model, promotion)]
    return {one.key: one for one in [*SHARED, *chains, *ANALYSES, *serving]}


def lineage(steps: Mapping[str, Step], keys: Iterable[str]) -> list[str]:
    """Give the steps and all that they need, upstream first."""
    found: dict[str, None] = {}

    def visit(key: str) -> None:
        if key not in found:
            for need in steps[key].needs:
                visit(need)
            found[key] = None

    for key in keys:
        visit(key)
    return list(found)


def direct_needs(steps: Mapping[str, Step], key: str) -> list[str]:
    """Give what a step is handed, without those assets that it also gets through another."""
    needs = steps[key].needs
    above = lineage(steps, (parent for need in needs for parent in steps[need].needs))
    return [need for need in needs if need not in above]


def _uses(method: Method) -> dict[type, type]:
    ranker = method.ranker or (TrainedSearch if method.trained else PretrainedSearch)
    return {Ranker: ranker, SearchRanker: ranker, Feedback: method.feedback}
