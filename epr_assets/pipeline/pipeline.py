"""A pipeline is one dataset under one set of settings. It fingerprints each step, and computes those not stored."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from epr_assets import hashing
from epr_assets.config.project import Project
from epr_assets.config.schema import AllSettings
from epr_assets.data.dataset import Dataset
from epr_assets.errors import explaining_storage_faults
from epr_assets.home import Home, ProjectFolder, locked
from epr_assets.lm.models import Models
from epr_assets.lm.settings import LMSettings
from epr_assets.pipeline.handing import Handing, NotStored
from epr_assets.pipeline.memory import releasing_memory
from epr_assets.report.results import token_metrics
from epr_assets.steps.champion import Intent
from epr_assets.steps.graph import all_steps, direct_needs, lineage
from epr_assets.steps.judging import Judge
from epr_assets.steps.promotion import MarginSettings
from epr_assets.steps.registration import MethodRuns
from epr_assets.steps.step import Step, parameters
from epr_assets.store import Artifact, Manifest, Store
from epr_assets.tracking.registry import Registry
from epr_assets.tracking.runs import Subject, TrackedRun, track
from epr_assets.tracking.server import TrackingServer

T = TypeVar("T")


@dataclass(frozen=True)
class Resources:
    home: Home
    store: Store
    models: Models
    mlflow: TrackingServer

    @classmethod
    def at(cls, home: Home) -> Self:
        return cls(home, Store(home.artifacts), Models(home), TrackingServer(home))


class Pipeline:
    def __init__(self, project: Project, dataset: str, settings: AllSettings, resources: Resources) -> None:
        self.project, self.dataset, self.settings, self.resources = project, dataset, settings, resources
        self.steps: dict[str, Step] = all_steps(settings["registry.method"])
        self.store, self.registry = resources.store, Registry(resources.mlflow, dataset)
        given: Mapping[type, Callable[[], object]] = {
            Dataset: lambda: project.dataset(dataset),
            Home: lambda: resources.home,
            Intent: lambda: Intent(self._is_experiment(), "registry.method" in settings.chosen),
            MethodRuns: lambda: MethodRuns(lambda method: self.track(method, self._retrieval_steps(method)).run_id),
            Models: lambda: resources.models,
            ProjectFolder: lambda: ProjectFolder(project.folder),
            Registry: lambda: self.registry,
        }
        self._handing = Handing(settings, given, self.artifact)
        self._manifests: dict[str, Manifest] = {}

    def needs(self, key: str) -> list[str]:
        """Give the assets directly upstream of a step."""
        return direct_needs(self.steps, key)

    def lineage(self, keys: Iterable[str]) -> list[str]:
        return lineage(self.steps, keys)

    def manifest(self, key: str) -> Manifest:
        """Give the step's manifest as far as it is known without computing anything."""
        if key not in self._manifests:
            step = self.steps[key]
            needs = {need: self.fingerprint(need) for need in self.needs(key)}
            reads = self._handing.reads(parameters(step.build).values(), step)
            fingerprint = hashing.fingerprint(self.dataset, key, step.version, reads, needs)
            above = (self.manifest(need).reads for need in self.lineage(needs))
            upstream = {name: value for read in above for name, value in read.items()}
            self._manifests[key] = Manifest(
                dataset=self.dataset, key=key, fingerprint=fingerprint, reads=reads, needs=needs, upstream=upstream
            )
        return self._manifests[key]

    def fingerprint(self, key: str) -> str:
        return self.manifest(key).fingerprint

    def stored(self, key: str) -> Artifact | None:
        found = self.store.find(self.dataset, key, self.fingerprint(key))
        return found and self.steps[key].makes(found.path, found.manifest)

    def current(self, key: str) -> Artifact | None:
        """Give the stored artifact, unless what it did outside the store, such as registering a model, is undone."""
        found, holds = self.stored(key), self.steps[key].holds
        return found if found and (not holds or self.call(holds, key)) else None

    def artifact(self, key: str) -> Artifact:
        if found := self.stored(key):
            return found
        raise NotStored(f"{key} of {self.dataset} is not stored for this data and these settings.")

    def service(self, kind: type[T]) -> T:
        """Give a service that is the same for every method, such as the training data."""
        handed: T = self._handing.get(kind, self.steps["examples"])
        return handed

    def call(self, function: Callable[..., T], key: str, folder: Path | None = None) -> T:
        """Call a function of a step with all that its parameters ask for."""
        return self._handing.call(function, self.steps[key], {Path: folder, Manifest: self.manifest(key)})

    def materialize(self, key: str) -> tuple[Artifact, bool]:
        """Give the step's artifact, and say whether it had to be computed."""
        step, home = self.steps[key], self.resources.home
        with explaining_storage_faults(f"{key} of {self.dataset}"), ExitStack() as locks:
            if found := self.current(key):
                return found, False
            # Always in this order, and never two of a kind, so that runs cannot deadlock.
            locks.enter_context(locked(home.lock(f"{self.dataset}.{key}"), f"another run's {key}"))
            if found := self.current(key):
                return found, False
            if not all(map(self.stored, step.needs)):
                missing = ", ".join(need for need in self.lineage(step.needs) if not self.stored(need))
                raise NotStored(
                    f"{key} of {self.dataset} needs assets that are not stored for this data and these settings. "
                    f"Materialize these first: {missing}."
                )
            if step.uses_models:
                locks.enter_context(locked(home.lock("models"), "another run to finish with its model"))
                locks.enter_context(releasing_memory())
            manifest = self.manifest(key).model_copy()
            self.store.write(manifest, lambda folder: self.call(step.build, key, folder))
            return self.artifact(key), True

    def track(self, method: str, keys: Iterable[str]) -> TrackedRun:
        """Log the steps and their stored lineage to the method's MLflow run, leaving out those of other methods."""
        steps = (self.steps[key] for key in self.lineage(keys))
        own = [self.stored(step.key) for step in steps if step.method is None or step.method.name == method]
        lms = ", ".join(self.settings.get(LMSettings).inference_names)
        result, data = self.fingerprint(f"{method}/evaluation"), self.fingerprint("examples")
        evaluation = self.stored(f"{method}/evaluation")
        metrics = token_metrics(evaluation) if evaluation else {}
        subject = Subject(self.dataset, method, result, data, self.settings.values | {"lm.inference": lms}, metrics)
        return track(self.resources.mlflow, subject, list(filter(None, own)))

    def close(self) -> None:
        self.resources.models.close()

    def _retrieval_steps(self, method: str) -> list[str]:
        return [need for need in self.needs(f"{method}/prompts") if need != "evaluation_set"]

    def _is_experiment(self) -> bool:
        """A run is an experiment if it registers another model than epr.toml alone would, or judges it otherwise."""
        # How many queries are scored by default depends on the methods beside it, which is no choice of the user's.
        beside = {} if "labels.queries" in self.settings.chosen else {"labels.queries": self.settings["labels.queries"]}
        plain = Pipeline(self.project, self.dataset, self.project.settings(self.dataset, beside), self.resources)
        if plain.settings.identity() == self.settings.identity():
            return False
        # Names are compared first, so that a model which this run does not use is never looked up.
        return plain._model_names() != self._model_names() or plain._terms() != self._terms()

    def _model_names(self) -> list[str]:
        names = [self.settings[key] for key in ("profile", "registry.method", "training.encoder", "lm.scoring")]
        return [*names, self.settings.get(LMSettings).inference_names[0]]

    def _terms(self) -> object:
        judging = self._handing.reads([Judge, MarginSettings], self.steps["promotion"])
        return self.fingerprint("registered_model"), judging
