"""Texts are packed as a prefix tree, so that the tokens that they begin with in common are read once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from epr_assets.lm.local.attention import attend
from epr_assets.lm.local.network import Layer, Network, causal_mask

BUCKET_COST = {"cpu": 4_000, "cuda": 1_000_000}
"""This many query-key products of padding take as long as one more call to the attention kernel."""


class Branch(NamedTuple):
    """A branch is one text. Its path has the node of each token, and it added the nodes from `shared` on."""

    path: list[int]
    shared: int


class Tree:
    """The nodes are tokens. Texts must be added in sorted order to share all that they can."""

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


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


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
