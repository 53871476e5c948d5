"""LM work is cut into shards here, for workers whose speed is not known in advance."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

SHARD_SECONDS = 10
MAX_GROWTH = 32
"""A shard grows to at most this many times its first size, which keeps long prompts to a few megabytes."""


class Shards:
    """This hands out the positions of items, in shards that take the slowest worker about `SHARD_SECONDS`."""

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
