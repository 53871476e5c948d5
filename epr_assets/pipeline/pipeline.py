"""One dataset under one set of settings: the fingerprints of its steps, and their artifacts."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import cached_property

from epr_assets import hashing
from epr_assets.config.project import Project
from epr_assets.config.settings import Settings
from epr_assets.data.selection import Selection
from epr_assets.errors import EprError, explaining_storage_faults
from epr_assets.home import Home
from epr_assets.lm.models import Models
from epr_assets.locks import locked
from epr_assets.pipeline.memory import release_memory
from epr_assets.pipeline.step import Step
from epr_assets.serving.template import Template
from epr_assets.store.store import Artifact, Manifest, Store
from epr_assets.tracking.server import TrackingServer


class Pipeline:
    def __init__(self, project: Project, dataset: str, settings: Settings, home: Home, steps: Mapping[str, Step]):
        self.project, self.dataset, self.settings, self.home, self.steps = project, dataset, settings, home, steps
        self.data = Selection(project, dataset, settings, home.downloads)
        self.models = Models(settings, home)
        self.store = Store(home.artifacts)
        self.tracking = TrackingServer(home)
        self._identities: dict[str, Manifest] = {}

    @cached_property
    def template(self) -> Template:
        prompt = self.settings.prompt
        return Template.suited_to(self.data.training, prompt.template, prompt.instruction, self.data.numbered_steps)

    def identity(self, key: str) -> Manifest:
        """The step's manifest as far as it is known without computing anything."""
        if key not in self._identities:
            step = self.steps[key]
            reads, needs = dict(step.reads(self)), {need: self.fingerprint(need) for need in step.needs}
            fingerprint = hashing.fingerprint(self.dataset, key, step.version, reads, needs)
            above = (self.identity(need).reads for need in self.lineage(step.needs))
            upstream = {name: value for read in above for name, value in read.items()}
            self._identities[key] = Manifest(
                dataset=self.dataset, key=key, fingerprint=fingerprint, reads=reads, needs=needs, upstream=upstream
            )
        return self._identities[key]

    def fingerprint(self, key: str) -> str:
        return self.identity(key).fingerprint

    def lineage(self, keys: Iterable[str]) -> list[str]:
        """The steps and all that they need, upstream first."""
        return list(dict.fromkeys(found for key in keys for found in [*self.lineage(self.steps[key].needs), key]))

    def find(self, key: str) -> Artifact | None:
        return self.store.find(self.dataset, key, self.fingerprint(key))

    def artifact(self, key: str) -> Artifact:
        if found := self.find(key):
            return found
        raise EprError(
            f"{key} of {self.dataset} is not stored for this data and these settings. Materialize {key} first."
        )

    def materialize(self, key: str) -> tuple[Artifact, bool]:
        """The step's artifact, and whether it had to be computed."""
        step = self.steps[key]
        with explaining_storage_faults(f"{key} of {self.dataset}"), ExitStack() as locks:
            if found := self.find(key):
                return found, False
            # Always in this order, and never two of a kind, so that runs cannot deadlock.
            locks.enter_context(locked(self.home.lock(f"{self.dataset}.{key}"), f"another run's {key}"))
            if found := self.find(key):
                return found, False
            for need in step.needs:
                self.artifact(need)
            if step.uses_models:
                locks.enter_context(locked(self.home.lock("models"), "another run to finish with its model"))
                locks.callback(release_memory)
            return self.store.write(self.identity(key).model_copy(), lambda folder: step.build(self, folder)), True

    def close(self) -> None:
        self.models.close()
