"""This back end spreads the work over a Dask cluster, each of whose workers runs a local LM."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from epr_assets.errors import EprError
from epr_assets.lm.base import LM, LMPrompt
from epr_assets.lm.shards import Shards
from epr_assets.lm.worker_task import Model, Outcome, Work, run_shard
from epr_assets.models.hardware import Precision
from epr_assets.runtime.chat import Tool
from epr_assets.runtime.template import Pair

if TYPE_CHECKING:
    from distributed import Future

CONNECT_SECONDS = 10
NO_WORKERS_SECONDS = 60
FIRST_PAIRS = 100
FIRST_ANSWERS = 16


class WorkerLM(LM):
    """Shards travel with their tasks, so there is no shared disk, and Dask itself redoes those of a lost worker."""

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
        in_flight: dict[Future[Outcome], list[int]] = {}
        finished: SimpleQueue[Future[Outcome]] = SimpleQueue()
        failure: EprError | None = None
        try:
            while in_flight or (shards.left and not failure):
                workers = self._wait_for_workers()
                # A second shard for each worker hides the round trip.
                while shards.left and not failure and len(in_flight) < 2 * len(workers):
                    positions = shards.take(len(workers))
                    future = self._submit(work, [items[position] for position in positions], workers)
                    in_flight[future] = positions
                    future.add_done_callback(finished.put)
                try:
                    future = finished.get(timeout=1)
                    outcome = self._fetch(future)
                except Empty:
                    continue
                except EprError as error:
                    failure = failure or error
                    del in_flight[future]
                    continue
                if outcome is None:
                    future.add_done_callback(finished.put)
                    continue
                shards.record(outcome.worker, len(outcome.values), outcome.seconds)
                for key, value in outcome.description.items():
                    self._resolved[key].add(value)
                yield from zip(in_flight.pop(future), outcome.values, strict=True)
        finally:
            for future in in_flight:
                future.release()
        if failure:
            raise failure

    def _submit(self, work: Work, items: list[Any], workers: list[str]) -> "Future[Outcome]":
        # Dask would search plain arguments for tasks and keys, item by item.
        task = partial(run_shard, self._model, work, items, workers)
        with self._reaching_scheduler():
            future: Future[Outcome] = self._client.submit(task, key=f"lm-{uuid4().hex}")
        return future

    def _fetch(self, future: "Future[Outcome]") -> Outcome | None:
        """Return a shard's outcome, or None if its worker was lost while holding it, so that it is computed again."""
        from distributed import KilledWorker

        try:
            return future.result(timeout=CONNECT_SECONDS)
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
            if isinstance(error, TimeoutError) and future.status != "error":
                return None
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
