"""The layout of EPR_HOME, which holds all state, and the file locks by which processes take turns in it.

The system frees a lock when its holder dies, so a killed run blocks no other.
"""

import logging
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def from_environment(cls) -> Self:
        """Return EPR_HOME for writing: it exists, and other accounts cannot enter it."""
        home = cls.for_reading()
        # A failure is explained by the first write, and some commands never write.
        with suppress(OSError):
            home.root.mkdir(0o700, parents=True, exist_ok=True)
            # Rights that only a group has were given on purpose, such as to the account that runs `epr serve`.
            if home.root.stat().st_mode & stat.S_IRWXO:
                home.make_private()
        return home

    @classmethod
    def for_reading(cls) -> Self:
        """Return EPR_HOME without creating or changing it."""
        return cls(Path(os.environ.get("EPR_HOME") or ".epr").expanduser().resolve())

    def make_private(self) -> None:
        """Take all rights from the group and from others. A folder for everyone, such as /tmp, only gets a warning."""
        mode = self.root.stat().st_mode
        with suppress(OSError):
            if not mode & stat.S_ISVTX:
                self.root.chmod(mode & ~(stat.S_IRWXG | stat.S_IRWXO))
                return
        _warn_of_open_home(self.root)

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


@cache
def _warn_of_open_home(root: Path) -> None:
    log.warning("Other accounts can read your data in %s. Set EPR_HOME to a folder of your own.", root)


@contextmanager
def locked(path: Path, waiting_for: str) -> Iterator[None]:
    """Hold a file lock. If another process has it for over a second, log what is being waited for."""
    # An application that loads a saved retriever imports this module, and takes no lock.
    from filelock import FileLock, Timeout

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
    from filelock import FileLock, Timeout

    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True
