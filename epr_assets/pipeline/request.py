"""A run asks for some methods, and perhaps for several counts of examples. These functions say which steps it takes."""

import re
from collections.abc import Sequence

from epr_assets.errors import EprError, unknown
from epr_assets.methods.table import METHODS
from epr_assets.pipeline.analyses import EmbeddingMap
from epr_assets.pipeline.graph import ANALYSES, all_steps, lineage
from epr_assets.report.conditions import SHOTS
from epr_assets.report.results import Shots, shots_order
from epr_assets.settings import Settings

SERVING = ["registered_model", "promotion"]


def steps_for(settings: Settings, methods: Sequence[str]) -> list[str]:
    """Give all steps that evaluate the methods, analyse them, and register the one that is served."""
    keys = _evaluating(settings, methods)
    return keys + _analysing(settings, keys) + (SERVING if settings.registry.method in methods else [])


def training_steps(settings: Settings) -> list[str]:
    return lineage(all_steps(settings.registry.method), SERVING)


def parse_shots(text: str) -> list[Shots]:
    """Read the value of `--shots`, and give its counts once each, from the lowest to the highest."""
    counts: set[Shots] = set()
    for word in map(str.strip, text.split(",")):
        if re.fullmatch("0+", word):
            raise EprError("--shots takes counts from 1. For prompts with no examples, add --method zero_shot.")
        if not re.fullmatch("[0-9]{1,4}|all", word):
            raise EprError(
                f"Cannot read {word[:20]!r} in --shots. Write whole numbers from 1 to 9999, or all, with commas "
                "between them, as in --shots 1,2,4,8."
            )
        counts.add("all" if word == "all" else int(word))
    return sorted(counts, key=shots_order)


def sweep(settings: Settings, methods: Sequence[str], shots: Sequence[Shots]) -> dict[Shots, list[str]]:
    """Give the steps to take with each count of examples, in the order in which to take them.

    The count of the settings comes last, and is the only one with which a model is registered and judged. The analyses
    are made once, and so is the result of a method that has a count of its own.
    """
    usual, every = settings[SHOTS], steps_for(settings, methods)
    swept = [name for name in methods if METHODS[name].shots is None]
    if not (shots and swept):
        return {usual: every}
    others = [count for count in shots if count != usual]
    keys = {count: _evaluating(settings, swept) for count in others}
    if usual in shots:
        return keys | {usual: every}
    keys[others[-1]] = [key for key in every if key not in SERVING]
    return keys | ({usual: training_steps(settings)} if "promotion" in every else {})


def _evaluating(settings: Settings, methods: Sequence[str]) -> list[str]:
    for name in methods:
        if name not in METHODS:
            raise unknown("method", name, METHODS)
    return lineage(all_steps(settings.registry.method), (f"{name}/evaluation" for name in methods))


def _analysing(settings: Settings, keys: Sequence[str]) -> list[str]:
    wanted = (step for step in ANALYSES if settings.evaluation.embedding_map or step.makes is not EmbeddingMap)
    return [step.key for step in wanted if set(step.upstream_keys) <= set(keys)]
