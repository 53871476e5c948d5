"""A step's arguments are built here from their types, and the same types say what goes into its fingerprint."""

from collections.abc import Callable, Iterable, Mapping
from types import NoneType
from typing import Any, TypeVar, get_args

from epr_assets.config.schema import AllSettings
from epr_assets.errors import EprError
from epr_assets.methods.method import Method
from epr_assets.service import Service
from epr_assets.settings import Settings
from epr_assets.steps.step import Step, parameters
from epr_assets.store import Artifact

T = TypeVar("T")


class NotStored(EprError):
    """An asset that is needed has not been computed for today's data and settings."""


class Handing:
    def __init__(
        self, settings: AllSettings, given: Mapping[type, Callable[[], object]], artifact: Callable[[str], Artifact]
    ) -> None:
        """`given` makes the things that are built from no others, such as the dataset and the registry."""
        self._settings, self._given, self._artifact = settings, given, artifact
        self._made: dict[object, Any] = {}
        self._identities: dict[int, dict[str, object]] = {}

    def call(self, function: Callable[..., T], step: Step, own: Mapping[type, object]) -> T:
        """`own` holds what belongs to this one call: the step's folder and its manifest."""
        return function(*(own.get(kind) or self._argument(kind, step) for kind in parameters(function).values()))

    def reads(self, kinds: Iterable[type], step: Step) -> dict[str, object]:
        """Give the identities of all settings and services among the types."""
        found: dict[str, object] = {}
        for kind in (step.uses.get(asked, asked) for asked in kinds):
            if hasattr(kind, "identity"):
                handed = self.get(kind, step)
                if id(handed) not in self._identities:
                    self._identities[id(handed)] = handed.identity()
                found |= self._identities[id(handed)]
            elif issubclass(kind, Service):
                found |= self.reads(parameters(kind).values(), step)
        return found

    def get(self, asked: type, step: Step) -> Any:
        """Whatever is built from the same parts is built once, so that the steps of a run share their data."""
        kind = step.uses.get(asked, asked)
        if kind is Method:
            return step.method
        if issubclass(kind, Settings):
            return self._once(kind, lambda: self._settings.get(kind))
        if issubclass(kind, Artifact):
            found = self._artifact(step.key_of(kind))
            return self._once((kind, found.path, found.manifest.created), lambda: kind(found.path, found.manifest))
        if issubclass(kind, Service):
            parts = [self.get(part, step) for part in parameters(kind).values()]
            return self._once((kind, *map(id, parts)), lambda: kind(*parts))
        return self._once(kind, self._given[kind])

    def _argument(self, kind: Any, step: Step) -> object:
        if NoneType not in get_args(kind):
            return self.get(kind, step)
        try:
            return self.get(get_args(kind)[0], step)
        except NotStored:
            return None

    def _once(self, key: object, make: Callable[[], object]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]
