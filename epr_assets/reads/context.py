"""A step lists its `reads`, and gets a `Context` that holds those alone. The same list makes its fingerprint.

| an entry of `reads` | is read as                    | and adds to the fingerprint     |
|---------------------|-------------------------------|---------------------------------|
| a dotted key        | `ctx.settings.labels.queries` | its value                       |
| a `Resolved`        | `ctx[TEMPLATE]`               | what its `record` gives         |
| a `Switch`          | its key, and one case's reads | its key's value, and that case  |
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from epr_assets.data.dataset import Dataset
from epr_assets.home import Home
from epr_assets.lm.named import Models
from epr_assets.settings import Settings, UndeclaredRead

T = TypeVar("T")


@dataclass(frozen=True)
class Launch:
    """How a run was started, beyond its settings' values."""

    configured: frozenset[str]
    """The keys that epr.toml sets."""
    overridden: frozenset[str]
    """The keys that `--set` or the launchpad sets."""
    changed: frozenset[str]
    """The keys whose values differ from those of a run with no overrides, and that can change a result."""
    methods: Sequence[str]


@dataclass(frozen=True)
class Environment:
    """What lies outside the settings. Steps reach it only through a `Resolved`, so that fingerprints cover it."""

    dataset: Dataset
    own_data: bool
    """True for a user's dataset, and false for a built-in one."""
    project_folder: Path
    home: Home
    models: Models
    launch: Launch


@dataclass(frozen=True, eq=False)
class Resolved(Generic[T]):
    """A value that some settings only name, such as a file's rows or a model at its commit. It is made once a run."""

    reads: Sequence["Read"]
    make: Callable[["Context", Environment], T]
    record: Callable[[T], Mapping[str, object]]
    """Describes the value as JSON, for fingerprints. The settings in `reads` count only as they change this."""


@dataclass(frozen=True)
class Switch:
    """Reads a key, and then only the entries of the case that its value names."""

    key: str
    cases: Mapping[str, Sequence["Read"]]


Read = str | Resolved[Any] | Switch


class Resolver:
    """Makes and keeps the resolved values of one run, so that all of its steps see one state of the files."""

    def __init__(self, settings: Settings, environment: Environment) -> None:
        self.settings, self._environment = settings, environment
        self._values: dict[Resolved[Any], Any] = {}
        self._records: dict[Resolved[Any], Mapping[str, object]] = {}

    def __getitem__(self, resolved: Resolved[T]) -> T:
        if resolved not in self._values:
            self._values[resolved] = resolved.make(Context(self, resolved.reads), self._environment)
        value: T = self._values[resolved]
        return value

    def record(self, resolved: Resolved[Any]) -> Mapping[str, object]:
        if resolved not in self._records:
            self._records[resolved] = resolved.record(self[resolved])
        return self._records[resolved]


class Context:
    """A view of a run in which reading anything undeclared raises `UndeclaredRead`."""

    def __init__(self, resolver: Resolver, reads: Iterable[Read], fixed: Mapping[str, object] | None = None) -> None:
        """`fixed` holds values that take the place of the run's own, such as `zero_shot`'s count of examples."""
        settings = resolver.settings.replaced(fixed or {})
        self._resolver, self._values = resolver, settings.values
        self._reads = list(self._without_switches(reads))
        self.settings = settings.view([read for read in self._reads if isinstance(read, str)])

    def __getitem__(self, resolved: Resolved[T]) -> T:
        if resolved not in self._reads:
            raise UndeclaredRead(f"The value of {resolved.make.__name__} is not among the step's `reads`.")
        return self._resolver[resolved]

    def record(self) -> dict[str, object]:
        """Describe all that can be read here as JSON. A step's fingerprint is a hash of this and of its needs."""
        record: dict[str, object] = {}
        for read in self._reads:
            record |= {read: self._values[read]} if isinstance(read, str) else self._resolver.record(read)
        return record

    def _without_switches(self, reads: Iterable[Read]) -> Iterator[str | Resolved[Any]]:
        for read in reads:
            if isinstance(read, Switch):
                yield from self._without_switches([read.key, *read.cases[self._values[read.key]]])
            else:
                yield read
