"""The back end that spreads the work over a Dask cluster, each of whose workers runs a local LM."""

import gc
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import psutil

from epr_assets.errors import EprError
from epr_assets.lm.base import LM, LMPrompt, in_threads
from epr_assets.models.hardware import Precision
from epr_assets.runtime.chat import Tool
from epr_assets.runtime.template import Pair

CONNECT_SECONDS = 10
NO_WORKERS_SECONDS = 60
FIRST_PAIRS = 100
FIRST_ANSWERS = 16
MOST_IN_FLIGHT = 1024
SHARD_SECONDS = 10
MAX_GROWTH = 32
"""A shard grows to at most this many times its first size, which keeps long prompts to a few megabytes."""

Work = Callable[[LM, list[Any]], list[Any]]


class Model(NamedTuple):
    name: str
    dtype: Precision
    device: str
    revision: str | None


class Outcome(NamedTuple):
    values: list[Any]
    seconds: float
    worker: str
    description: dict[str, str]


class Shards:
    """Hands out the positions of items, in shards that take the slowest worker about `SHARD_SECONDS`."""

    def __init__(self, keys: Sequence[Hashable], size: int) -> None:
        """Positions with equal keys share a shard, unless there are too many of them for one."""
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for position, key in enumerate(keys):
            groups[key].append(position)
        self._groups = list(reversed(groups.values()))
        self._size = self._first_size = size
        self._rates: dict[str, float] = {}
        self.left = len(keys)

    def take(self, workers: int) -> list[int]:
        # Grown shards shrink again near the end, so that one worker is not left with all the rest.
        size = min(self._size, max(self._first_size, self.left // workers))
        shard = self._groups.pop()
        if len(shard) > size:
            self._groups.append(shard[size:])
            shard = shard[:size]
        while self._groups and len(shard) + len(self._groups[-1]) <= size:
            shard += self._groups.pop()
        self.left -= len(shard)
        return shard

    def record(self, worker: str, count: int, seconds: float) -> None:
        self._rates[worker] = count / max(seconds, 1e-6)
        fitting = int(min(self._rates.values()) * SHARD_SECONDS)
        self._size = max(1, min(fitting, 2 * self._size, MAX_GROWTH * self._first_size))


class WorkerLM(LM):
    """Sends each shard with its task, so that no disk is shared and Dask itself redoes those of a lost worker."""

    def __init__(
        self, address: str, model: str, dtype: Precision = "auto", *, device: str = "auto", revision: str | None = None
    ) -> None:
        try:
            from distributed import Client
            from distributed.comm.addressing import get_address_host_port
        except ImportError as error:
            raise EprError("lm.scheduler needs Dask. Install it with: pip install 'epr-assets[dask]'") from error
        self._address = address
        self._model = Model(model, dtype, device, revision)
        self._resolved: dict[str, set[str]] = defaultdict(set)
        with self._reaching_scheduler():
            # A malformed address leaves a half-made client behind, whose finalizer can block the next one.
            get_address_host_port(address)
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)

    def close(self) -> None:
        """Leave the cluster running. Its workers keep the model until they are asked for another."""
        self._client.close()

    def describe(self) -> dict[str, str]:
        """Return what the workers that have finished a shard resolved to. Mixed hardware gives several values."""
        return {"scheduler": self._address} | {key: ", ".join(sorted(seen)) for key, seen in self._resolved.items()}

    def iter_scores(self, pairs: Sequence[Pair]) -> Iterator[tuple[int, float]]:
        return self._distribute(LM.score, pairs, Shards([pair[0] for pair in pairs], FIRST_PAIRS))

    def iter_answers(
        self, prompts: Sequence[LMPrompt], max_new_tokens: int, stop: str, tools: Sequence[Tool] = ()
    ) -> Iterator[tuple[int, str]]:
        work = partial(LM.generate, max_new_tokens=max_new_tokens, stop=stop, tools=tools)
        return self._distribute(work, prompts, Shards(range(len(prompts)), FIRST_ANSWERS))

    def _distribute(self, work: Work, items: Sequence[Any], shards: Shards) -> Iterator[tuple[int, Any]]:
        in_flight = 0

        def take() -> tuple[list[int], list[str]] | None:
            nonlocal in_flight
            # A second shard for each worker hides the round trip.
            if not shards.left or in_flight >= 2 * len(workers := self._wait_for_workers()):
                return None
            in_flight += 1
            return shards.take(len(workers)), workers

        def run(shard: tuple[list[int], list[str]]) -> Outcome:
            # Dask would search plain arguments for tasks and keys, item by item.
            return self._run(partial(run_shard, self._model, work, [items[at] for at in shard[0]], shard[1]))

        for (positions, _), outcome in in_threads(take, run, MOST_IN_FLIGHT):
            in_flight -= 1
            shards.record(outcome.worker, len(outcome.values), outcome.seconds)
            for key, value in outcome.description.items():
                self._resolved[key].add(value)
            yield from zip(positions, outcome.values, strict=True)

    def _run(self, task: Callable[[], Outcome]) -> Outcome:
        """Wait for one shard, for as long as the cluster has a worker that could finish it."""
        from distributed import KilledWorker

        with self._reaching_scheduler():
            future = self._client.submit(task, key=f"lm-{uuid4().hex}")
        try:
            while True:
                try:
                    return future.result(timeout=CONNECT_SECONDS)
                except TimeoutError:
                    if future.status == "error":
                        raise
                self._wait_for_workers()
        except EprError:
            raise
        except KilledWorker as error:
            raise EprError(
                "Several workers died on the same shard, most likely for lack of memory. "
                "See their logs, and start them with more memory and with --memory-limit 0."
            ) from error
        except CancelledError as error:
            raise EprError(
                f"The Dask scheduler at {self._address} dropped the work. Check it, and run again."
            ) from error
        except Exception as error:
            raise EprError(
                f"A shard failed on the Dask cluster: {type(error).__name__}: {error}\n"
                "See its logs, and check that the scheduler and every worker have this version of epr-assets."
            ) from error

    def _wait_for_workers(self) -> list[str]:
        """Return the addresses of the workers, as soon as there is one."""
        deadline = time.monotonic() + NO_WORKERS_SECONDS
        while time.monotonic() < deadline:
            with self._reaching_scheduler():
                if workers := list(self._client.nthreads()):
                    return workers
            time.sleep(0.2)
        raise EprError(
            f"The Dask scheduler at {self._address} has had no workers for {NO_WORKERS_SECONDS} s. "
            f"Start some with: dask worker {self._address} --nthreads 1 --memory-limit 0"
        )

    @contextmanager
    def _reaching_scheduler(self) -> Iterator[None]:
        """Explain a bad address, a lost connection or a client that gave up. Dask's errors for them share no class."""
        try:
            yield
        except Exception as error:
            raise EprError(
                f"Cannot reach the Dask scheduler at {self._address}: {error}\n"
                "Start it with `dask scheduler`, or correct lm.scheduler."
            ) from error


_lm_lock = threading.Lock()
_loaded: dict[Model, LM] = {}


def run_shard(model: Model, work: Work, items: list[Any], addresses: Sequence[str]) -> Outcome:
    """Run on one of the workers at `addresses`, whose threads share one LM, loaded once, and take turns with it."""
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
