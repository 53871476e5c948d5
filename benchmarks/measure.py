"""The options, the clock and the row of results that all benchmarks share."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    toy: bool = False
    """Generated data and a tiny model show that the benchmark runs, and measure nothing of interest."""
    device: str = "auto"
    model: str = "HuggingFaceTB/SmolLM2-135M"
    paper_size: bool = False
    """Also score with a model of GPT-Neo 2.7B's size, and derive the hours that the paper's datasets need."""


@dataclass(frozen=True)
class Row:
    work: str
    beside: str
    ours: float
    theirs: float | None
    unit: str
    ratio: float | None
    agreement: str = ""
    """How far the two sides' results agree, and anything else that a reader needs to judge the row."""


@dataclass(frozen=True)
class Timing(Generic[T]):
    seconds: float
    result: T


def timed(work: Callable[[], T], repeats: int = 3, warm_up: Callable[[], object] | None = None) -> Timing[T]:
    """Return the fastest of several runs, since other load only adds time. The warm-up defaults to the work itself.

    Work on a GPU must wait for its result, as copying it to the host does.
    """
    (warm_up or work)()
    runs = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        runs.append(Timing(time.perf_counter() - start, result))
    return min(runs, key=lambda run: run.seconds)
