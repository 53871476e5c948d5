"""A finished step gives its memory back to the system."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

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
