"""Several forward passes run at once, each in a slot: a thread with its own share of the processor's cores.

One pass on all cores makes them wait for each other after every small operation, and stalls whenever another program
takes one of them.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import torch

from epr_assets.errors import EprError
from epr_assets.lm.base import in_threads
from epr_assets.models.hardware import is_out_of_memory

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_SLOTS = 4


def slot_count(device: torch.device, most: int) -> int:
    """Return the largest number of slots that share the cores evenly, up to the `most` that there is work for."""
    threads = torch.get_num_threads() if device.type == "cpu" else 1
    return max((slots for slots in range(1, min(MOST_SLOTS, most) + 1) if threads % slots == 0), default=1)


def run_in_slots(
    take: Callable[[], list[Item]], work: Callable[[list[Item]], Result], slots: int
) -> Iterator[tuple[list[Item], Result | None]]:
    """Yield each batch with its result, or with None if it was too large for memory.

    `take` is asked for a batch whenever a slot is free, and always after the caller has seen the results so far.
    The end comes when it has none and nothing is running.
    """
    if slots == 1:
        while batch := take():
            yield batch, _attempt(work, batch)
        return
    threads = torch.get_num_threads()
    try:
        yield from in_threads(take, partial(_attempt, work), slots, partial(torch.set_num_threads, threads // slots))
    finally:
        # A slot's setting also becomes the default for threads that start later.
        torch.set_num_threads(threads)


def _attempt(work: Callable[[list[Item]], Result], batch: list[Item]) -> Result | None:
    try:
        with torch.inference_mode():
            return work(batch)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        if len(batch) == 1:
            raise EprError(
                "The LM ran out of memory on a single text. Free some memory, or use a smaller LM or shorter prompts."
            ) from error
        return None
