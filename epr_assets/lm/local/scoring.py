"""The scorer packs many pairs into each forward pass, and reads their shared beginnings once."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from epr_assets.lm.codec import TokenizedPair
from epr_assets.lm.local.network import Network
from epr_assets.lm.local.slots import run_in_slots, slot_count
from epr_assets.lm.local.tree import Tree, TreeAttention, common_length

logger = logging.getLogger(__name__)

PASS_TOKENS = {"cpu": 1280, "cuda": 16384}
SMALLEST_SHARE = 256
"""Fewer tokens than this are not worth a slot of their own."""


class _Queued(NamedTuple):
    position: int
    pair: TokenizedPair
    shared: int
    """The pair begins with this many tokens in common with the pair before it."""

    @property
    def cost(self) -> int:
        return len(self.pair.ids) - self.shared


class Scorer:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._budget = PASS_TOKENS[network.device_kind]

    def __call__(self, pairs: Sequence[TokenizedPair]) -> Iterator[tuple[int, float]]:
        yield from ((index, 0.0) for index, pair in enumerate(pairs) if pair.target_start == len(pair.ids))
        queue = _sorted_queue(pairs)
        slots = slot_count(self._network.device, most=sum(item.cost for item in queue) // SMALLEST_SHARE)

        def take() -> list[_Queued]:
            # Passes shrink toward the end, so that the slots finish together.
            share = max(sum(item.cost for item in queue) // slots, SMALLEST_SHARE)
            return [queue.popleft() for _ in range(_batch_size(queue, min(self._budget, share)))]

        for batch, scores in run_in_slots(take, self._score, slots):
            if scores is None:
                self._budget = min(self._budget, sum(item.cost for item in batch) // 2)
                logger.warning("Out of memory: scoring goes on with %d tokens a pass.", self._budget)
                queue.extendleft(reversed(batch))
            else:
                yield from zip((item.position for item in batch), scores, strict=True)

    def _score(self, batch: Sequence[_Queued]) -> list[float]:
        network, tree = self._network, Tree()
        nodes, targets, lengths = [], [], []
        for _, (ids, target_start), _ in batch:
            # Nothing is predicted from the last token, so it is not read.
            nodes += tree.add(ids[:-1])[target_start - 1 :]
            targets += ids[target_start:]
            lengths.append(len(ids) - target_start)
        wanted, rows = network.tensor(nodes).unique(return_inverse=True)
        tokens, positions = network.tensor(tree.tokens), network.tensor(tree.positions)
        hidden = network.forward(tokens, positions, TreeAttention(tree, network), wanted)
        each = network.lm_head.log_probabilities(hidden, rows, network.tensor(targets)).cpu()
        return [float(part.sum()) for part in each.split(lengths)]


def _sorted_queue(pairs: Sequence[TokenizedPair]) -> deque[_Queued]:
    """Return the pairs that have a target, in the order of their tokens."""
    order = sorted((pair, position) for position, pair in enumerate(pairs) if pair.target_start < len(pair.ids))
    neighbours = pairwise([[], *(pair.ids for pair, _ in order)])
    return deque(
        _Queued(position, pair, common_length(*texts))
        for (pair, position), texts in zip(order, neighbours, strict=True)
    )


def _batch_size(queue: deque[_Queued], budget: int) -> int:
    """Return how many pairs to take. Once a pass is half full, it is cut where the next has the least to read again."""
    tokens = 0
    cuts = []
    for count, item in enumerate(queue):
        if count:
            cuts.append((0, item.shared, -count) if tokens >= budget // 2 else (1, 0, -count))
        tokens += item.cost if count else len(item.pair.ids)
        if cuts and tokens > budget:
            return -min(cuts)[-1]
    return len(queue)
