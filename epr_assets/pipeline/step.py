"""A step is the function that computes one asset. It declares the assets that it `needs` and what it `reads`.

Its fingerprint is a hash of those and of its `version`, so its stored result is stale exactly when one of them has
changed. `reads/context.py` says what a `reads` list may hold.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.lm.named import Work
from epr_assets.methods.method import Method
from epr_assets.reads.context import Context, Read, Resolver
from epr_assets.settings import UndeclaredRead
from epr_assets.store import Artifact, Manifest, Summary
from epr_assets.tracking.registry import Registry

A = TypeVar("A", bound=Artifact)


class NotStored(EprError):
    """An asset that is needed has not been computed for today's data and settings."""


@dataclass(frozen=True)
class Step:
    makes: type[Artifact]
    build: Callable[..., Summary]
    """Takes a `StepContext`, the folder to write into, and an artifact for each of `needs`."""
    needs: Sequence[type[Artifact]] = ()
    reads: Sequence[Read] = ()
    version: int = 1
    """Raise it when a change to the code changes the result."""
    uses_models: bool = False
    """Steps that load a model take turns."""
    estimate_cost: Callable[["StepContext"], list[Work]] | None = None
    """Estimates the step's LM calls, for `epr plan`."""
    is_current: Callable[["StepContext", Any], bool] | None = None
    """For a step with an effect outside the store, tells from its stored artifact whether the effect is still there."""
    method: Method | None = None
    method_needs: Sequence[type[Artifact]] = ()
    """What the step's method needs besides, such as its index. The step gets these from `ctx.artifact`."""

    def of(self, method: Method, needs: Sequence[type[Artifact]] = (), reads: Sequence[Read] = ()) -> "Step":
        """Return this step for one method, with what that method adds to its needs and reads."""
        return replace(self, method=method, method_needs=needs, reads=[*self.reads, *reads])

    def key_of(self, kind: type[Artifact]) -> str:
        borrowed = self.method and kind in self.method_needs and self.method.searches_as
        return kind.key.format(method=borrowed or (self.method and self.method.name))

    @property
    def key(self) -> str:
        return self.key_of(self.makes)

    @property
    def upstream_keys(self) -> list[str]:
        return [self.key_of(kind) for kind in (*self.needs, *self.method_needs)]

    @property
    def description(self) -> str:
        """The first paragraph of the function's docstring, which Dagster shows."""
        return " ".join((inspect.getdoc(self.build) or "").partition("\n\n")[0].split())


def step(makes: type[Artifact], **options: Any) -> Callable[[Callable[..., Summary]], Step]:
    """Make a function the step that computes an asset. The options are the fields of `Step`."""
    return lambda build: Step(makes, build, **options)


class Run(Protocol):
    """The part of `Pipeline` that a step's context uses."""

    resolver: Resolver
    registry: Registry
    home: Home

    def manifest(self, key: str) -> Manifest: ...
    def stored(self, key: str) -> Artifact | None: ...
    def mlflow_run(self, method: str, version: tuple[str, str] | None = None) -> str: ...


class StepContext(Context):
    """What a step is handed: its declared settings and resolved values, its method, and its upstream artifacts."""

    def __init__(self, run: Run, step: Step, reads: Iterable[Read] | None = None) -> None:
        """Code that stores nothing, such as a cost estimate or a check, is given other `reads` than the step's."""
        fixed = step.method.fixed_settings if step.method else {}
        super().__init__(run.resolver, step.reads if reads is None else reads, fixed)
        self._run, self._step, self._is_building = run, step, reads is None
        self.home, self.registry, self.mlflow_run = run.home, run.registry, run.mlflow_run

    @property
    def method(self) -> Method:
        assert self._step.method, f"{self._step.key} belongs to no method"
        return self._step.method

    @property
    def manifest(self) -> Manifest:
        return self._run.manifest(self._step.key)

    def stored(self, kind: type[A]) -> A | None:
        """Return an upstream artifact, or None if it has not been computed for today's data and settings."""
        if (key := self._step.key_of(kind)) not in self._step.upstream_keys and self._is_building:
            raise UndeclaredRead(f"{key} is not among the `needs` of {self._step.key}.")
        found = self._run.stored(key)
        return found if found is None or isinstance(found, kind) else kind(found.path, found.manifest)

    def artifact(self, kind: type[A]) -> A:
        if found := self.stored(kind):
            return found
        raise NotStored(f"{self._step.key_of(kind)} is not stored for this data and these settings.")

    def build(self, folder: Path) -> Summary:
        return self._step.build(self, folder, *map(self.artifact, self._step.needs))
