"""A run asks for some methods, and these functions say which steps that takes."""

from collections.abc import Sequence

from epr_assets.config.schema import AllSettings
from epr_assets.errors import unknown
from epr_assets.methods.table import METHODS
from epr_assets.steps.graph import ANALYSES, all_steps, lineage

SERVING = ["registered_model", "promotion"]


def default_methods(settings: AllSettings) -> list[str]:
    return list(dict.fromkeys([*settings["evaluation.baselines"], "bm25", settings["registry.method"]]))


def steps_for(settings: AllSettings, methods: Sequence[str]) -> list[str]:
    """Give all steps that evaluate the methods, analyse them, and register the one that is served."""
    for name in methods:
        if name not in METHODS:
            raise unknown("method", name, METHODS)
    keys = lineage(all_steps(settings["registry.method"]), (f"{name}/evaluation" for name in methods))
    keys += [step.key for step in ANALYSES if set(step.needs) <= set(keys)]
    return keys + (SERVING if settings["registry.method"] in methods else [])


def training_steps(settings: AllSettings) -> list[str]:
    return lineage(all_steps(settings["registry.method"]), SERVING)
