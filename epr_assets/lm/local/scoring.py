"""Scores many pairs in each forward pass. They are packed as a prefix tree, so that shared tokens are read once."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from epr_assets.lm.codec import TokenizedPair
from epr_assets.lm.local.attention import attend
from epr_assets.lm.local.network import Layer, Network, causal_mask, common_length
from epr_assets.lm.local.slots import run_in_slots, slot_count

logger = logging.getLogger(__name__)

PASS_TOKENS = {"cpu": 1280, "cuda": 16384}
SMALLEST_SHARE = 256
"""Fewer tokens than this are not worth a slot of their own."""
BUCKET_COST = {"cpu": 4_000, "cuda": 1_000_000}
"""This many query-key products of padding take as long as one more call to the attention kernel."""


class _Queued(NamedTuple):
    position: int
    pair: TokenizedPair
    shared: int
    """The length of the prefix that it has in common with the pair before it."""

    @property
    def cost(self) -> int:
        return len(self.pair.ids) - self.shared


class Scorer:
    """Cuts the sorted pairs into passes, and halves the passes when memory runs out."""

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


class Branch(NamedTuple):
    """One text in the tree. `path` has the node of each token, and those from `shared` on are its own."""

    path: list[int]
    shared: int


class Tree:
    """A prefix tree of tokens. Texts must be added in sorted order to share all that they can."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.branches: list[Branch] = []
        self._last: Sequence[int] = []
        self._last_path: list[int] = []

    def add(self, ids: Sequence[int]) -> list[int]:
        """Add a text and return its path."""
        shared = common_length(self._last, ids)
        path = self._last_path[:shared] + list(range(len(self.tokens), len(self.tokens) + len(ids) - shared))
        if shared < len(ids):
            self.tokens += ids[shared:]
            self.positions += range(shared, len(ids))
            self.branches.append(Branch(path, shared))
            self._last, self._last_path = ids, path
        return path


class _Bucket(NamedTuple):
    queries: Tensor
    keys: Tensor
    masks: dict[int | None, Tensor]


class TreeAttention:
    """Each branch attends along its own path, so the cost does not grow with the square of the tree's size.

    Branches of like shape are padded to one shape and go through the kernel together. Nothing else sees the padding.
    """

    def __init__(self, tree: Tree, network: Network) -> None:
        windows = {layer.window for layer in network.layers}
        self._buckets = []
        places = np.empty(len(tree.tokens), dtype=np.int64)
        filled = 0
        for branches in _group_by_shape(tree.branches, BUCKET_COST[network.device_kind]):
            height, width = _shape(branches)
            paths = np.array([path + path[-1:] * (width - len(path)) for path, _ in branches])
            positions = np.array(
                [np.arange(shared, shared + height).clip(max=len(path) - 1) for path, shared in branches]
            )
            for path, shared in branches:
                places[path[shared:]] = np.arange(filled, filled + len(path) - shared)
                filled += height
            keys, at = (torch.from_numpy(array).to(network.device) for array in (paths, positions))
            masks = {window: causal_mask(at[:, None], width, window, network.dtype) for window in windows}
            self._buckets.append(_Bucket(keys.gather(1, at), keys, masks))
        self._places = torch.from_numpy(places).to(network.device)

    def __call__(self, layer: Layer, queries: Tensor, keys_values: Tensor) -> Tensor:
        outputs = []
        for bucket in self._buckets:
            keys, values = _take(keys_values, bucket.keys).permute(2, 0, 3, 1, 4)
            asking = _take(queries, bucket.queries).transpose(1, 2)
            attended = attend(asking, keys, values, bucket.masks[layer.window], layer.scale)
            outputs.append(attended.transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs).index_select(0, self._places)


def _take(rows: Tensor, indices: Tensor) -> Tensor:
    return rows.index_select(0, indices.flatten()).view(*indices.shape, *rows.shape[1:])


def _shape(branches: Sequence[Branch]) -> tuple[int, int]:
    """Return the most queries and the most keys that any of these branches has."""
    return max(len(path) - shared for path, shared in branches), max(len(path) for path, _ in branches)


def _group_by_shape(branches: Sequence[Branch], allowance: int) -> Iterator[list[Branch]]:
    """Group branches, and start a new group where the padding would pass the allowance."""
    group: list[Branch] = []
    width = needed = 0
    for branch in sorted(branches, key=lambda branch: len(branch.path) - branch.shared):
        keys, queries = len(branch.path), len(branch.path) - branch.shared
        if group and (len(group) + 1) * queries * max(width, keys) - needed - queries * keys > allowance:
            yield group
            group, width, needed = [], 0, 0
        group.append(branch)
        width, needed = max(width, keys), needed + queries * keys
    yield group
