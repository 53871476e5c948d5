"""`epr run` and `epr plan` take the same arguments."""

from collections.abc import Sequence
from dataclasses import dataclass

from epr_assets.config.project import Project
from epr_assets.config.schema import parse_assignments
from epr_assets.home import Home
from epr_assets.pipeline.pipeline import Pipeline, Resources
from epr_assets.pipeline.request import default_methods, steps_for


@dataclass(frozen=True)
class Request:
    pipeline: Pipeline
    overrides: dict[str, object]
    methods: list[str]
    keys: list[str]


def read_request(
    datasets: Sequence[str], profile: str | None, methods: Sequence[str], assignments: Sequence[str]
) -> list[Request]:
    """Give one request for each dataset. Every name is checked before any work starts."""
    project, home = Project.load(), Home.from_environment()
    overrides = parse_assignments(assignments) | ({"profile": profile} if profile else {})
    requests = []
    for dataset in dict.fromkeys(datasets or project.entries or ["demo"]):
        settings = project.settings(dataset, overrides, methods)
        chosen = list(dict.fromkeys(methods or [*default_methods(settings), *settings["evaluation.costly_methods"]]))
        pipeline = Pipeline(project, dataset, settings, Resources.at(home))
        checked = {key: settings[key] for key in overrides}
        requests.append(Request(pipeline, checked, chosen, steps_for(settings, chosen)))
    return requests
