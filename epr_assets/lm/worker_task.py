"""This is the code that runs on a Dask worker, which loads a local LM once and gives it one shard after another."""

import gc
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import psutil

from epr_assets.lm.base import LM
from epr_assets.models.hardware import Precision

Work = Callable[[LM, list[Any]], list[Any]]


class Model(NamedTuple):
    name: str
    dtype: Precision
    device: str
    revision: str | None


@dataclass(frozen=True)
class Outcome:
    values: list[Any]
    seconds: float
    worker: str
    description: dict[str, str]


_lm_lock = threading.Lock()
_loaded: dict[Model, LM] = {}


def run_shard(model: Model, work: Work, items: list[Any], addresses: Sequence[str]) -> Outcome:
    """Do the work on one of the workers at `addresses`. A worker's threads share one LM and take turns with it."""
    import torch
    from distributed import get_worker

    from epr_assets.lm.local.lm import LocalLM

    worker = get_worker()
    with _lm_lock:
        if worker.nanny:
            torch.set_num_threads(thread_count(worker.address, addresses))
        if model not in _loaded:
            _loaded.clear()
            gc.collect()
            _loaded[model] = LocalLM(model.name, model.dtype, device=model.device, revision=model.revision)
        lm = _loaded[model]
        started = time.perf_counter()
        values = work(lm, items)
        return Outcome(values, time.perf_counter() - started, worker.address, lm.describe())


def thread_count(own: str, addresses: Sequence[str]) -> int:
    """Return the threads that the user asked for, or else this worker's share of its host's cores.

    Dask's nanny sets both variables to 1 where the user has not set them, and torch then runs on one thread.
    """
    from dask.system import CPU_COUNT
    from distributed.comm.addressing import get_address_host

    asked = [os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS")]
    if counts := [int(count) for count in asked if count.isdecimal() and int(count) > 1]:
        return min(counts)
    on_this_host = sum(get_address_host(address) == get_address_host(own) for address in {own, *addresses})
    cores: int = min(CPU_COUNT, psutil.cpu_count(logical=False) or CPU_COUNT)
    return max(1, cores // on_this_host)
