"""A transformer's forward pass over a flat run of tokens. The caller decides which token attends to which."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from epr_assets.lm.local.linear import Linear, LMHead

Transform = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Layer:
    index: int
    attention_norm: Transform
    query_key_value: Linear
    attention_output: Linear
    feed_forward_norm: Transform
    up_projection: Transform
    """The feed-forward block without its last product."""
    down_projection: Linear
    scale: float
    window: int | None = None
    """The positions that a token sees under sliding-window attention, its own among them."""
    head_norms: tuple[Transform, Transform] | None = None
    """The first norm is applied to each query head, and the second to each key head."""


class Attention(Protocol):
    def __call__(self, layer: Layer, queries: Tensor, keys_values: Tensor) -> Tensor:
        """Attend with queries [tokens, heads, head size] to keys and values [tokens, 2, key heads, head size]."""


@dataclass(frozen=True)
class Network:
    embed: Callable[[Tensor, Tensor], Tensor]
    """Turns tokens and their positions into states of shape [tokens, width]."""
    rotary: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None
    layers: list[Layer]
    final_norm: Transform
    lm_head: LMHead
    heads: int
    key_heads: int
    head_size: int
    device: torch.device
    dtype: torch.dtype

    @property
    def device_kind(self) -> str:
        """Return the kind of device whose tuning constants apply."""
        return "cuda" if self.device.type == "cuda" else "cpu"

    def tensor(self, numbers: list[int]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.long, device=self.device)

    def forward(self, tokens: Tensor, positions: Tensor, attention: Attention, wanted: Tensor) -> Tensor:
        """Return the final states of the tokens whose indices are in `wanted`. Spare rows may follow them."""
        wanted = self._rounded(wanted)
        hidden = self.embed(self._rounded(tokens), self._rounded(positions))
        angles = self.rotary(hidden, positions[None]) if self.rotary else None
        for layer in self.layers:
            attended = self._rounded(attention(layer, *self._project(layer, hidden, len(tokens), angles)).flatten(1))
            if layer is self.layers[-1]:
                # The other tokens were needed only for their keys and values.
                hidden, attended = hidden[wanted], attended[wanted]
            hidden = layer.attention_output.plus(attended, hidden)
            hidden = layer.down_projection.plus(layer.up_projection(layer.feed_forward_norm(hidden)), hidden)
        return self.final_norm(hidden)

    def _rounded(self, rows: Tensor) -> Tensor:
        """Add rows of zeros up to one of a few sizes, since in bfloat16 a CPU compiles a kernel for each new size."""
        spare = -len(rows) % (8 if len(rows) <= 64 else 32) if rows.is_cpu and self.dtype == torch.bfloat16 else 0
        return torch.cat([rows, rows.new_zeros(spare, *rows.shape[1:])]) if spare else rows

    def _project(
        self, layer: Layer, hidden: Tensor, count: int, angles: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, Tensor]:
        projected = layer.query_key_value(layer.attention_norm(hidden))[:count].unflatten(1, (-1, self.head_size))
        queries, keys_values = projected[:, : self.heads], projected[:, self.heads :].unflatten(1, (2, -1))
        if layer.head_norms:
            for heads, norm in zip((queries, keys_values[:, 0]), layer.head_norms, strict=True):
                heads.copy_(norm(heads))
        if angles:
            _rotate(projected[:, : self.heads + self.key_heads], *angles)
        return queries, keys_values


def causal_mask(query_positions: Tensor, key_count: int, window: int | None, dtype: torch.dtype) -> Tensor:
    """Return the additive mask, of shape [..., queries, keys], over keys at positions 0, 1, 2 and so on."""
    distance = query_positions[..., None] - torch.arange(key_count, device=query_positions.device)
    hidden = distance < 0 if window is None else (distance < 0) | (distance >= window)
    return torch.zeros_like(distance, dtype=dtype).masked_fill_(hidden, -torch.inf)


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Return the length of the longest common prefix."""
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> None:
    """Apply rotary position embeddings [1, tokens, head size] in place to [tokens, heads, head size]."""
    first, second = heads.chunk(2, -1)
    cos, sin = (angle[0, :, None, : first.shape[-1]] for angle in (cos, sin))
    carried = first * sin
    first.mul_(cos).addcmul_(second, sin, value=-1)
    second.mul_(cos).add_(carried)
