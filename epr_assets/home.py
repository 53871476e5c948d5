"""The layout of EPR_HOME, which holds all state, and the file locks by which processes take turns in it.

The system frees a lock when its holder dies, so a killed run blocks no other.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def from_environment(cls) -> Self:
        return cls(Path(os.environ.get("EPR_HOME") or ".epr").expanduser().resolve())

    @property
    def artifacts(self) -> Path:
        return self.root / "artifacts"

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def lm_cache(self) -> Path:
        return self.root / "lm-cache.sqlite"

    @property
    def revisions(self) -> Path:
        return self.root / "revisions"

    @property
    def downloads(self) -> Path:
        return self.root / "downloads"

    @property
    def mlflow(self) -> Path:
        return self.root / "mlflow"

    @property
    def dagster(self) -> Path:
        return self.root / "dagster"

    @property
    def report(self) -> Path:
        return self.root / "report"

    @property
    def locks(self) -> Path:
        return self.root / "locks"

    def lock(self, name: str) -> Path:
        return self.locks / f"{name.replace('/', '.')}.lock"


@dataclass(frozen=True)
class ProjectFolder:
    """`epr.toml` is in this folder, and the paths that it names are relative to it."""

    path: Path


log = logging.getLogger(__name__)


@contextmanager
def locked(path: Path, waiting_for: str) -> Iterator[None]:
    lock = FileLock(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        log.info("Waiting for %s.", waiting_for)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_locked(path: Path) -> bool:
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True
