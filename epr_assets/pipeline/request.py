"""What `epr run` or `epr plan` asks for: datasets, methods and counts of examples, and the steps that those take."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from epr_assets.config.keys import parse_assignments, setting_of
from epr_assets.config.project import Project
from epr_assets.errors import EprError, unknown
from epr_assets.home import Home
from epr_assets.methods.table import METHODS, default_methods
from epr_assets.pipeline.analyses import EmbeddingMap
from epr_assets.pipeline.graph import ANALYSES, all_steps, lineage
from epr_assets.pipeline.pipeline import Pipeline, Resources
from epr_assets.reads.data import TRAINING_DATA
from epr_assets.report.conditions import SHOTS
from epr_assets.report.results import Shots, shots_order
from epr_assets.settings import Settings
from epr_assets.store import Artifact

SERVING = ["registered_model", "promotion"]


@dataclass(frozen=True)
class Request:
    """What a command asks of one dataset."""

    pipeline: Pipeline
    overrides: dict[str, object]
    methods: list[str]
    keys: list[str]
    shots: Sequence[Shots] = ()

    @cached_property
    def parts(self) -> list["Request"]:
        """One request for each count of examples, in the order in which to run them."""
        usual, parts = self.pipeline, []
        for count, keys in sweep(usual.settings, self.methods, self.shots).items():
            pipeline, overrides = usual, self.overrides
            if count != usual.settings[SHOTS]:
                overrides = overrides | {SHOTS: count}
                pipeline = Pipeline(usual.project, usual.dataset, usual.resources, overrides, self.methods)
            parts.append(replace(self, pipeline=pipeline, overrides=overrides, keys=keys))
        return parts

    @property
    def is_plain(self) -> bool:
        """Whether the command asks for just what epr.toml describes."""
        return not (self.overrides or self.shots) and set(self.methods) == set(usual_methods(self.pipeline))

    def evaluations(self) -> list[Artifact]:
        """Return the evaluations of all parts, which must have run."""
        return [part.pipeline.artifact(key) for part in self.parts for key in part.keys if key.endswith("/evaluation")]


def read_request(
    datasets: Sequence[str],
    profile: str | None,
    methods: Sequence[str],
    assignments: Sequence[str],
    shots: Sequence[str] = (),
) -> list[Request]:
    """Turn a command's arguments into one request for each dataset.

    The requests share their LMs, so `server.max_calls` caps the calls of the whole command.
    """
    counts = parse_shots(",".join(shots)) if shots else []
    project, resources = Project.load(), Resources.at(Home.from_environment())
    overrides = parse_assignments(assignments) | ({"profile": profile} if profile else {})
    requests = []
    for dataset in dict.fromkeys(datasets or project.entries or ["demo"]):
        pipeline = Pipeline(project, dataset, resources, overrides, methods)
        chosen = list(dict.fromkeys(methods)) or usual_methods(pipeline)
        checked = {key: pipeline.settings[key] for key in map(setting_of, overrides)}
        requests.append(Request(pipeline, checked, chosen, steps_for(pipeline.settings, chosen), counts))
    return requests


def usual_methods(pipeline: Pipeline) -> list[str]:
    """Return the methods of a run that names none. Whether `vote` is among them depends on the dataset's outputs."""
    methods = default_methods(pipeline.settings)
    return default_methods(pipeline.settings, pipeline.resolver[TRAINING_DATA].pool) if "vote" in methods else methods


def steps_for(settings: Settings, methods: Sequence[str]) -> list[str]:
    """Return all steps that evaluate the methods, analyse them, and register the one that is served."""
    keys = _evaluating(settings, methods)
    return keys + _analysing(settings, keys) + (SERVING if settings.registry.method in methods else [])


def training_steps(settings: Settings) -> list[str]:
    return lineage(all_steps(settings.registry.method), SERVING)


def parse_shots(text: str) -> list[Shots]:
    """Read the value of `--shots`, and return its counts once each, from the lowest to the highest."""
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
    """Return the steps to take with each count of examples, in the order in which to take them.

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
