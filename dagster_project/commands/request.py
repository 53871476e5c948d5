"""The arguments that `epr run` and `epr plan` share."""

from collections.abc import Sequence
from dataclasses import dataclass

from epr_assets.config.layers import parse_assignments
from epr_assets.config.project import Project
from epr_assets.home import Home
from epr_assets.pipeline.graph import COSTLY, default_methods, open_pipeline, steps_for
from epr_assets.pipeline.pipeline import Pipeline


@dataclass(frozen=True)
class Request:
    pipeline: Pipeline
    overrides: dict[str, object]
    methods: list[str]
    keys: list[str]


def read_request(
    datasets: Sequence[str], profile: str | None, methods: Sequence[str], assignments: Sequence[str]
) -> list[Request]:
    """One request for each dataset. Every name is checked, and all data is read, before any work starts."""
    project, home = Project.load(), Home.from_environment()
    overrides = parse_assignments(assignments) | ({"profile": profile} if profile else {})
    requests = []
    for dataset in dict.fromkeys(datasets or project.entries or ["demo"]):
        settings = project.settings(dataset, overrides)
        chosen = list(dict.fromkeys(methods or [*default_methods(settings), *settings.evaluation.costly_methods]))
        costly = [name for name in chosen if name in COSTLY]
        own = overrides | ({"evaluation.costly_methods": costly} if methods and costly else {})
        pipeline = open_pipeline(project.running(dataset, chosen), dataset, own, home)
        requests.append(Request(pipeline, own, chosen, steps_for(pipeline, chosen)))
    for request in requests:
        for key in request.keys:
            request.pipeline.fingerprint(key)
    return requests
