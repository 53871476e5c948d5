"""A row is one prompt of a batch, with its answer so far and its own cache of keys and values."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from epr_assets.lm.fast.attention import attend_causally
from epr_assets.lm.fast.network import Layer, Network, causal_mask


@dataclass
class Row:
    index: int
    prompt: list[int]
    room: int
    """The answer may have at most this many tokens."""
    answer: list[int] = field(default_factory=list)
    cache: Tensor | None = None
    """The cache has shape [layers, 2, key heads, capacity, head size], and its first `read` positions are valid."""
    read: int = 0
    start: Tensor | None = None
    """This is the cache of the prompt's first tokens, where other prompts begin with them too."""

    def __post_init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Free the row's own cache, so that it reads its prompt again."""
        self.cache, self.read = None, 0 if self.start is None else self.start.shape[3]

    @property
    def capacity(self) -> int:
        return len(self.prompt) + self.room

    def unread(self) -> list[int]:
        return (self.prompt + self.answer)[self.read :]


class RowAttention:
    """Each row's next `counts` tokens attend to its cache, so rows of any lengths share a pass without padding."""

    def __init__(self, rows: Sequence[Row], counts: Sequence[int], network: Network) -> None:
        windows = {layer.window for layer in network.layers}
        self._counts = list(counts)
        self._rows = []
        for row, count in zip(rows, counts, strict=True):
            if row.cache is None:
                shape = (len(network.layers), 2, network.key_heads, row.capacity, network.head_size)
                row.cache = torch.empty(shape, dtype=network.dtype, device=network.device)
                if row.start is not None:
                    row.cache[:, :, :, : row.read] = row.start
            end = row.read + count
            positions = torch.arange(row.read, end, device=network.device)
            masks = {window: causal_mask(positions, end, window, network.dtype) for window in windows}
            self._rows.append((row.cache[:, :, :, :end], row.read, masks))

    def __call__(self, layer: Layer, queries: Tensor, keys_values: Tensor) -> Tensor:
        outputs = []
        pieces = (
            queries.transpose(0, 1)[None].split(self._counts, 2),
            keys_values.permute(1, 2, 0, 3).split(self._counts, 2),
        )
        for (caches, read, masks), asking, new in zip(self._rows, *pieces, strict=True):
            cache = caches[layer.index]
            cache[:, :, read:] = new
            attended = attend_causally(asking, cache[:1], cache[1:], masks[layer.window], layer.scale)
            outputs.append(attended[0].transpose(0, 1))
        return torch.cat(outputs)
