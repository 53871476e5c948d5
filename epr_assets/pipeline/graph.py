"""The asset graph, and the parts of it that a run asks for."""

from collections.abc import Mapping, Sequence

from epr_assets.config.project import Project
from epr_assets.config.settings import Settings
from epr_assets.errors import unknown
from epr_assets.home import Home
from epr_assets.methods.method import Method
from epr_assets.methods.table import METHODS, SERVABLE
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Step
from epr_assets.steps.analyses import ANALYSES
from epr_assets.steps.candidates import CANDIDATE_SETS
from epr_assets.steps.evaluation import evaluation_step
from epr_assets.steps.examples import EVALUATION_SET, EXAMPLES
from epr_assets.steps.lm_scores import LM_SCORES
from epr_assets.steps.predictions import predictions_step
from epr_assets.steps.promotion import promotion_step
from epr_assets.steps.prompts import prompts_step
from epr_assets.steps.registration import registration_step

COSTLY = [name for name, method in METHODS.items() if method.costly]


def chain_of(method: Method) -> list[Step]:
    """Its steps, down to its evaluation."""
    return [*method.steps(), prompts_step(method), predictions_step(method), evaluation_step(method)]


def all_steps(registered_method: str) -> dict[str, Step]:
    """Upstream first."""
    steps = [EXAMPLES, EVALUATION_SET, CANDIDATE_SETS, LM_SCORES]
    for method in METHODS.values():
        steps += chain_of(method)
    served = SERVABLE[registered_method]
    return {step.key: step for step in [*steps, *ANALYSES, registration_step(served), promotion_step(served)]}


def open_pipeline(project: Project, dataset: str, overrides: Mapping[str, object], home: Home) -> Pipeline:
    settings = project.settings(dataset, overrides)
    for name in settings.evaluation.costly_methods:
        if name not in COSTLY:
            raise unknown("costly method", name, COSTLY)
    return Pipeline(project, dataset, settings, home, all_steps(settings.registry.method))


def default_methods(settings: Settings) -> list[str]:
    return list(dict.fromkeys(["random", "bm25", settings.registry.method]))


def steps_for(run: Pipeline, methods: Sequence[str]) -> list[str]:
    """All steps that evaluate the methods, analyse them, and register the one that is served."""
    for name in methods:
        if name not in METHODS:
            raise unknown("method", name, METHODS)
    keys = run.lineage(f"{name}/evaluation" for name in methods)
    keys += [step.key for step in ANALYSES if set(step.needs) <= set(keys)]
    return keys + (["registered_model", "promotion"] if run.settings.registry.method in methods else [])


def is_allowed(run: Pipeline, key: str) -> bool:
    """A costly method runs only when it is named."""
    method = run.steps[key].method
    return method not in COSTLY or method in run.settings.evaluation.costly_methods
