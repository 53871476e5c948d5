"""`epr run` and `epr plan` take the same arguments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from epr_assets.config.keys import parse_assignments, setting_of
from epr_assets.config.project import Project
from epr_assets.home import Home
from epr_assets.methods.table import default_methods
from epr_assets.pipeline.pipeline import Pipeline, Resources
from epr_assets.pipeline.request import parse_shots, steps_for, sweep
from epr_assets.report.conditions import SHOTS
from epr_assets.report.results import Shots


@dataclass(frozen=True)
class Request:
    pipeline: Pipeline
    overrides: dict[str, object]
    methods: list[str]
    keys: list[str]
    shots: Sequence[Shots] = ()

    def by_count(self) -> list["Request"]:
        """Give one request for each count of examples, in the order in which to run them."""
        usual, parts = self.pipeline, []
        for count, keys in sweep(usual.settings, self.methods, self.shots).items():
            pipeline, overrides = usual, self.overrides
            if count != usual.settings[SHOTS]:
                overrides = overrides | {SHOTS: count}
                pipeline = Pipeline(usual.project, usual.dataset, usual.resources, overrides, self.methods)
            parts.append(replace(self, pipeline=pipeline, overrides=overrides, keys=keys))
        return parts


def read_request(
    datasets: Sequence[str],
    profile: str | None,
    methods: Sequence[str],
    assignments: Sequence[str],
    shots: Sequence[str] = (),
) -> list[Request]:
    """Give one request for each dataset. Every name is checked before any work starts."""
    counts = parse_shots(",".join(shots)) if shots else []
    project, home = Project.load(), Home.from_environment()
    overrides = parse_assignments(assignments) | ({"profile": profile} if profile else {})
    requests = []
    for dataset in dict.fromkeys(datasets or project.entries or ["demo"]):
        settings = project.settings(dataset, overrides, methods)
        chosen = list(dict.fromkeys(methods or default_methods(settings)))
        pipeline = Pipeline(project, dataset, Resources.at(home), overrides, chosen)
        checked = {key: settings[key] for key in map(setting_of, overrides)}
        requests.append(Request(pipeline, checked, chosen, steps_for(settings, chosen), counts))
    return requests
