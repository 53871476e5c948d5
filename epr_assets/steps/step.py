"""A step is a plain function, and the types of its parameters say all that it depends on.

| a parameter of this type | is handed                          | and adds to the fingerprint           |
|--------------------------|------------------------------------|---------------------------------------|
| an `Artifact` subclass   | that upstream asset                | its fingerprint                       |
| a `Settings` subclass    | those settings                     | their values                          |
| a `Service` subclass     | the service, built in the same way | its `identity()`, or else its fields' |
| `Method`                 | the step's method                  | nothing, since the key names it       |
| `Path`, `Manifest`       | its own folder and manifest        | nothing                               |
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, get_type_hints

from epr_assets.lm.named import Work
from epr_assets.methods.method import Method
from epr_assets.service import Service
from epr_assets.store import Artifact, Summary


@dataclass(frozen=True)
class Step:
    makes: type[Artifact]
    build: Callable[..., Summary]
    """This writes the artifact into its folder. The first line of its docstring describes the asset."""
    version: int = 1
    """Raise this when a change to the code changes the result."""
    uses_models: bool = False
    """Steps that load a model take turns."""
    work: Callable[..., list[Work]] | None = None
    """This says what the step would ask of an LM. A parameter typed `X | None` gets None until X is stored."""
    holds: Callable[..., bool] | None = None
    """For a step whose effect lies outside the store, this says whether that effect is still there."""
    uses: Mapping[type, type] = field(default_factory=dict)
    """This maps a type that the step asks for to the subclass that it gets."""
    method: Method | None = None

    def of(self, method: Method, uses: Mapping[type, type] | None = None) -> "Step":
        return replace(self, method=method, uses={**self.uses, **(uses or {})})

    def key_of(self, kind: type[Artifact]) -> str:
        return kind.key.format(method=self.method and self.method.name)

    @property
    def key(self) -> str:
        return self.key_of(self.makes)

    @property
    def description(self) -> str:
        return " ".join((inspect.getdoc(self.build) or "").partition("\n\n")[0].split())

    @cached_property
    def handed(self) -> list[type]:
        """These are the types of its parameters, and of the fields of its services."""
        return list(dict.fromkeys(self._walk(self.build)))

    @property
    def needs(self) -> list[str]:
        return [self.key_of(kind) for kind in self.handed if issubclass(kind, Artifact)]

    def _walk(self, taker: Callable[..., object]) -> Iterator[type]:
        for asked in parameters(taker).values():
            yield (kind := self.uses.get(asked, asked))
            if issubclass(kind, Service):
                yield from self._walk(kind)


def step(makes: type[Artifact], **options: Any) -> Callable[[Callable[..., Summary]], Step]:
    """Make a function the step that computes an asset. The options are the fields of `Step`."""
    return lambda build: Step(makes, build, **options)


def parameters(taker: Any) -> dict[str, Any]:
    """Give the type of each parameter of a function, or of each field of a service."""
    return _parameters(taker)


@cache
def _parameters(taker: Any) -> dict[str, Any]:
    hints = get_type_hints(taker)
    return {name: hints[name] for name in inspect.signature(taker).parameters}
