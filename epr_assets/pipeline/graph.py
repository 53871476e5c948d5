"""The list of steps, and each method's chain of them. The edges follow from the steps' `needs`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from epr_assets.methods.method import Method, Recipe
from epr_assets.methods.table import METHODS
from epr_assets.pipeline.analyses import copy_distance, copying, embedding_map, side_by_side
from epr_assets.pipeline.candidates import candidate_sets
from epr_assets.pipeline.encoders import contrastive_encoders, ranking_encoder
from epr_assets.pipeline.evaluation import evaluation
from epr_assets.pipeline.examples import evaluation_set, examples
from epr_assets.pipeline.index import pretrained_index, retrieving, trained_index, weighted_index
from epr_assets.pipeline.labels import labels_of, surrogate
from epr_assets.pipeline.lm_scores import lm_scores
from epr_assets.pipeline.predictions import looked_up, predictions, voted
from epr_assets.pipeline.promotion import promotion
from epr_assets.pipeline.prompts import prompts
from epr_assets.pipeline.registration import registered_model
from epr_assets.pipeline.step import Step

SHARED = [examples, evaluation_set, candidate_sets, lm_scores]

RECIPES: dict[Recipe | None, list[Callable[[Method], Step]]] = {
    None: [],
    "pretrained": [pretrained_index.of],
    "contrastive": [labels_of, contrastive_encoders.of, trained_index.of],
    "ranking": [surrogate.of, ranking_encoder.of, weighted_index.of],
}

ANALYSES = [
    analysis.of(METHODS[name])
    for name in ("epr", "epr_plus")
    for analysis in (copying, copy_distance, embedding_map, side_by_side)
]
"""Nothing needs an analysis. It runs whenever a run has all that it needs, but the costly map only if asked for."""


def chain(method: Method) -> list[Step]:
    """Return the method's own steps, down to its evaluation."""
    reads = [*prompts.reads, *(["evaluation.costly_size"] if method.costly else [])]
    prompting = replace(prompts, reads=reads, uses_models=method.costly or method.recipe is not None)
    answering = (looked_up if method.looks_up else predictions).of(method)
    answering = retrieving(voted, method) if method.searches_as else answering
    training = [step_of(method) for step_of in RECIPES[method.recipe]]
    return [*training, retrieving(prompting, method), answering, evaluation.of(method)]


def all_steps(served: str) -> dict[str, Step]:
    """Return every step by its key, upstream first. `served` names the method that is registered."""
    # The vote comes last, because it searches with whichever method is registered.
    vote = replace(METHODS["vote"], ranker=METHODS[served].ranker, searches_as=served)
    methods = [*(method for method in METHODS.values() if method.name != vote.name), vote]
    chains = [one for method in methods for one in chain(method)]
    serving = [retrieving(registered_model, METHODS[served]), promotion.of(METHODS[served])]
    return {one.key: one for one in [*SHARED, *chains, *ANALYSES, *serving]}


def lineage(steps: Mapping[str, Step], keys: Iterable[str]) -> list[str]:
    """Return the steps and all that they need, upstream first."""
    found: dict[str, None] = {}

    def visit(key: str) -> None:
        if key not in found:
            for need in steps[key].upstream_keys:
                visit(need)
            found[key] = None

    for key in keys:
        visit(key)
    return list(found)


def direct_needs(steps: Mapping[str, Step], key: str) -> list[str]:
    """Return what a step needs, without the assets that it also needs through another."""
    needs = steps[key].upstream_keys
    above = lineage(steps, (parent for need in needs for parent in steps[need].upstream_keys))
    return [need for need in needs if need not in above]
