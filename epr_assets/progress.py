"""Long jobs show a progress bar with an ETA, on stderr."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], doing: str, total: int, unit: str) -> Iterable[T]:
    """Short jobs show nothing, and a log file gets a line only now and then."""
    interval = 0.5 if sys.stderr.isatty() else 30
    return tqdm(items, doing, total, unit=unit, delay=2, mininterval=interval, maxinterval=60, smoothing=0)
