"""A pipeline is one dataset under one set of settings. It fingerprints each step, and computes those not stored."""

import ctypes
import gc
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Self

import psutil

from epr_assets import hashing
from epr_assets.config.keys import setting_of
from epr_assets.config.project import Project
from epr_assets.errors import explaining_storage_faults
from epr_assets.home import Home, locked
from epr_assets.lm.named import Models
from epr_assets.pipeline.graph import all_steps, direct_needs, lineage
from epr_assets.pipeline.step import NotStored, Step, StepContext
from epr_assets.reads.context import Environment, Launch, Read, Resolver
from epr_assets.reads.data import EVALUATION_DATA, TEMPLATE, TRAINING_DATA
from epr_assets.report.results import token_metrics
from epr_assets.settings import RESULT_KEYS
from epr_assets.store import Artifact, Manifest, Store
from epr_assets.tracking.registry import Registry
from epr_assets.tracking.runs import Subject, TrackedRun, track
from epr_assets.tracking.server import TrackingServer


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
    def __init__(
        self,
        project: Project,
        dataset: str,
        resources: Resources,
        overrides: Mapping[str, object] | None = None,
        methods: Sequence[str] = (),
    ) -> None:
        """`overrides` are the run's own settings, by dotted key. `methods` are those that it names, if any."""
        self.project, self.dataset, self.resources = project, dataset, resources
        self.home, self.store, self.registry = resources.home, resources.store, Registry(resources.mlflow, dataset)
        self.settings = project.settings(dataset, overrides, methods)
        self.steps: dict[str, Step] = all_steps(self.settings.registry.method)
        ours, usual = self.settings.values, project.settings(dataset, methods=methods).values
        launch = Launch(
            configured=frozenset(map(setting_of, project.configured(dataset))),
            overridden=frozenset(map(setting_of, overrides or {})),
            changed=frozenset(key for key in RESULT_KEYS if ours[key] != usual[key]),
            methods=methods,
        )
        own_data = project.is_own(dataset)
        environment = Environment(
            project.dataset(dataset), own_data, project.folder, self.home, resources.models, launch
        )
        self.resolver = Resolver(self.settings, environment)
        self._manifests: dict[str, Manifest] = {}
        self._artifacts: dict[str, Artifact] = {}

    def needs(self, key: str) -> list[str]:
        """Return the assets directly upstream of a step."""
        return direct_needs(self.steps, key)

    def lineage(self, keys: Iterable[str]) -> list[str]:
        return lineage(self.steps, keys)

    def manifest(self, key: str) -> Manifest:
        """Return the step's manifest, as far as it is known without computing anything."""
        if key not in self._manifests:
            step = self.steps[key]
            needs = {need: self.fingerprint(need) for need in self.needs(key)}
            reads = StepContext(self, step).record()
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
        """Return the artifact that has the step's fingerprint. Steps share one object, and so read its files once."""
        if not (found := self.store.find(self.dataset, key, self.fingerprint(key))):
            return None
        if key not in self._artifacts or self._artifacts[key].manifest is not found.manifest:
            self._artifacts[key] = self.steps[key].makes(found.path, found.manifest)
        return self._artifacts[key]

    def current(self, key: str) -> Artifact | None:
        """Return the stored artifact, unless its effect outside the store, such as a registered model, is undone."""
        found, is_current = self.stored(key), self.steps[key].is_current
        return found if found and (not is_current or is_current(self.context(key), found)) else None

    def artifact(self, key: str) -> Artifact:
        if found := self.stored(key):
            return found
        raise NotStored(f"{key} of {self.dataset} is not stored for this data and these settings.")

    def context(self, key: str) -> StepContext:
        """Return a context for code that only looks at a step. It also has the rows, every setting and every asset."""
        reads: list[Read] = [*self.steps[key].reads, TRAINING_DATA, EVALUATION_DATA, TEMPLATE, *RESULT_KEYS]
        return StepContext(self, self.steps[key], reads)

    def materialize(self, key: str) -> tuple[Artifact, bool]:
        """Return the step's artifact, and whether it had to be computed."""
        step = self.steps[key]
        with explaining_storage_faults(f"{key} of {self.dataset}"), ExitStack() as locks:
            if found := self.current(key):
                return found, False
            # Always in this order, and never two of a kind, so that runs cannot deadlock.
            locks.enter_context(locked(self.home.lock(f"{self.dataset}.{key}"), f"another run's {key}"))
            if found := self.current(key):
                return found, False
            if not all(map(self.stored, step.upstream_keys)):
                missing = ", ".join(need for need in self.lineage(step.upstream_keys) if not self.stored(need))
                raise NotStored(
                    f"{key} of {self.dataset} needs assets that are not stored for this data and these settings. "
                    f"Materialize these first: {missing}."
                )
            if step.uses_models:
                locks.enter_context(locked(self.home.lock("models"), "another run to finish with its model"))
                locks.enter_context(releasing_memory())
            self.store.write(self.manifest(key).model_copy(), StepContext(self, step).build)
            return self.artifact(key), True

    def track(self, method: str, keys: Iterable[str]) -> TrackedRun:
        """Log the steps and their stored lineage to the method's MLflow run, leaving out those of other methods."""
        steps = (self.steps[key] for key in self.lineage(keys))
        own = [self.stored(step.key) for step in steps if step.method is None or step.method.name == method]
        result, data = self.fingerprint(f"{method}/evaluation"), self.fingerprint("examples")
        evaluation = self.stored(f"{method}/evaluation")
        metrics = token_metrics(evaluation) if evaluation else {}
        subject = Subject(self.dataset, method, result, data, self._parameters(), metrics)
        return track(self.resources.mlflow, subject, list(filter(None, own)))

    def mlflow_run(self, method: str, version: tuple[str, str] | None = None) -> str:
        """Return the id of the MLflow run for a new model version: the method's own, with its training logged.

        A version that this run did not train gets a run to itself. `version` has its fingerprint and its data's.
        """
        if version is None:
            return self.track(method, self.needs("registered_model")).run_id
        result, data = version
        examples = self.stored("examples") if data == self.fingerprint("examples") else None
        subject = Subject(self.dataset, method, result, data, self._parameters(), {})
        return track(self.resources.mlflow, subject, [examples] if examples else []).run_id

    def close(self) -> None:
        self.resources.models.close()

    def _parameters(self) -> dict[str, object]:
        return self.settings.values | {"lm.inference": ", ".join(self.settings.lm.inference_names)}


_WORTH_COLLECTING = 100 * 2**20
"""A search for garbage takes half a second once the libraries are loaded, so it is made only for this many bytes."""


@contextmanager
def releasing_memory() -> Iterator[None]:
    before = psutil.Process().memory_info().rss
    try:
        yield
    finally:
        _trim()
        if psutil.Process().memory_info().rss - before > _WORTH_COLLECTING:
            gc.collect()
            _trim()


def _trim() -> None:
    """glibc keeps what each thread has freed, so an LM's gigabytes would otherwise add to those of training."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
