"""Locks between processes. The system frees one when its holder dies, so a killed run blocks no other."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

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


def any_locked(folder: Path) -> bool:
    for path in folder.glob("*.lock"):
        try:
            with FileLock(path, blocking=False):
                pass
        except Timeout:
            return True
    return False
