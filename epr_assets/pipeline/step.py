"""The description of one asset."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from epr_assets.lm.cache import Kind
from epr_assets.store.store import Summary

if TYPE_CHECKING:
    from epr_assets.pipeline.pipeline import Pipeline


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    violations: Callable[["Pipeline"], int]


@dataclass(frozen=True)
class Work:
    """LM work that a step would ask for."""

    lm: str
    kind: Kind
    count: int
    like: Sequence[object]
    """Pairs or prompts that are typical of it."""
    exact: bool
    """False where `count` is an upper bound, because the cache cannot be asked yet."""


@dataclass(frozen=True)
class Step:
    key: str
    description: str
    build: Callable[["Pipeline", Path], Summary]
    """Writes the artifact into the folder."""
    needs: tuple[str, ...] = ()
    reads: Callable[["Pipeline"], Mapping[str, object]] = lambda _: {}
    """All that the result depends on, other than `needs`."""
    version: int = 1
    """Raise it when a change to the code changes the result."""
    method: str | None = None
    """The method in whose MLflow run it is logged."""
    uses_models: bool = False
    check: Check | None = None
    work: Callable[["Pipeline"], list[Work]] = lambda _: []
