"""The rows of a batch in decoding: each is a prompt, its answer so far, and its own key-value cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from epr_assets.lm.local.attention import attend_causally, attend_to_part, join_parts
from epr_assets.lm.local.network import Layer, Network, causal_mask

LONGEST_COPY = 512
"""Each row copies a shared start of up to this many tokens. A longer one is kept once, and attended to apart."""


@dataclass
class Row:
    index: int
    prompt: list[int]
    room: int
    """The most tokens that the answer may have."""
    answer: list[int] = field(default_factory=list)
    cache: Tensor | None = None
    """Keys and values of the positions `first` to `read`, of shape [layers, 2, key heads, capacity, head size]."""
    read: int = 0
    shared: Tensor | None = None
    """The cache of the start that all rows of a batch have in common."""

    def __post_init__(self) -> None:
        self.forget()

    @property
    def first(self) -> int:
        return self._start if self._start > LONGEST_COPY else 0

    @property
    def _start(self) -> int:
        return 0 if self.shared is None else self.shared.shape[3]

    @property
    def capacity(self) -> int:
        return len(self.prompt) + self.room - self.first

    def unread(self) -> list[int]:
        return (self.prompt + self.answer)[self.read :]

    def forget(self) -> None:
        """Free the row's own cache, so that it reads its prompt again."""
        self.cache, self.read = None, self._start

    def opened_cache(self, network: Network) -> Tensor:
        if self.cache is None:
            shape = (len(network.layers), 2, network.key_heads, self.capacity, network.head_size)
            self.cache = torch.empty(shape, dtype=network.dtype, device=network.device)
            if self.shared is not None and not self.first:
                self.cache[:, :, :, : self._start] = self.shared
        return self.cache


class RowAttention:
    """Each row's next `counts` tokens attend to its cache, so rows of any lengths share a pass without padding."""

    def __init__(self, rows: Sequence[Row], counts: Sequence[int], network: Network) -> None:
        windows, first = {layer.window for layer in network.layers}, rows[0].first
        self._counts, self._shared = list(counts), rows[0].shared if first else None
        self._rows, every = [], []
        for row, count in zip(rows, counts, strict=True):
            read = row.read - first
            positions = torch.arange(read, read + count, device=network.device)
            masks = {window: causal_mask(positions, read + count, window, network.dtype) for window in windows}
            self._rows.append((row.opened_cache(network)[:, :, :, : read + count], read, masks))
            every.append(positions + first)
        self._shared_masks = {
            window: causal_mask(torch.cat(every), first, window, network.dtype) if window else None
            for window in windows
        }

    def __call__(self, layer: Layer, queries: Tensor, keys_values: Tensor) -> Tensor:
        outputs, by_head = [], queries.transpose(0, 1)
        pieces = (by_head.split(self._counts, 1), keys_values.permute(1, 2, 0, 3).split(self._counts, 2))
        for (caches, read, masks), asking, new in zip(self._rows, *pieces, strict=True):
            cache, mask = caches[layer.index], masks[layer.window]
            cache[:, :, read:] = new
            if self._shared is None:
                attended = attend_causally(asking[None], cache[:1], cache[1:], mask, layer.scale)[0]
            else:
                attended = attend_to_part(asking, cache[0], cache[1], mask, layer.scale)
            outputs.append(attended.transpose(0, 1))
        if self._shared is None:
            return torch.cat(outputs)
        keys, values = self._shared[layer.index]
        earlier = attend_to_part(by_head, keys, values, self._shared_masks[layer.window], layer.scale)
        return join_parts(earlier.transpose(0, 1), torch.cat(outputs)).to(queries.dtype)
