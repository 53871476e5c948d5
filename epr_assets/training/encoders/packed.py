"""A faster forward pass for BERT on a CPU: a batch is packed into one sequence, so no linear layer sees padding.

Sizes are rounded up, so the matrices come in few shapes. In bfloat16 a CPU compiles a kernel for each new shape, and
that takes several times as long as the product.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

TOKEN_STEP, WIDTH_STEP, ROW_STEP = 64, 32, 4


def can_pack(model: Any) -> bool:
    return bool(model.config.model_type == "bert" and not model.config.is_decoder and model.device.type == "cpu")


def read_packed(bert: Any, ids: Tensor, mask: Tensor, only_first: bool) -> Tensor:
    """Return the model's last hidden states for padded `ids`: (texts, tokens, width), or only each first token's."""
    lengths, spare = mask.sum(dim=1), -int(mask.sum()) % TOKEN_STEP
    firsts, attend = lengths.cumsum(0) - lengths, _Attention(mask, spare)
    tokens, positions = (pad(values, (0, spare))[None] for values in (ids[mask], mask.nonzero()[:, 1]))
    states: Tensor = bert.embeddings(tokens, torch.zeros_like(tokens), positions)[0]
    for layer in bert.encoder.layer:
        attended = attend(layer.attention.self, states)
        if only_first and layer is bert.encoder.layer[-1]:
            attended, states = attended[firsts, None], states[firsts, None]
        states = _add_and_norm(layer.attention.output, attended, states)
        states = _add_and_norm(layer.output, layer.intermediate(states), states)
    return states if only_first else _take(states, firsts[:, None] + torch.arange(ids.shape[1]) * mask)


class _Attention:
    """Self-attention over rows of one width, each holding several short texts under a block-diagonal mask."""

    def __init__(self, mask: Tensor, spare: int) -> None:
        width = mask.shape[1] + -mask.shape[1] % WIDTH_STEP
        starts, rows = _lay_out(mask.sum(dim=1).tolist(), width)
        text, position = mask.nonzero(as_tuple=True)
        places = starts[text] + position
        self._tokens, owners = (
            torch.zeros(rows * width, dtype=torch.long).index_copy_(0, places, values).view(rows, width)
            for values in (torch.arange(len(text)), text + 1)
        )
        self._apart = torch.where(owners[:, None, :, None] == owners[:, None, None, :], 0.0, -torch.inf)
        self._places = pad(places, (0, spare))

    def __call__(self, attention: Any, states: Tensor) -> Tensor:
        """Attend by plain matrix products, which beat torch's fused kernel on rows this short."""
        queries, keys, values = (
            _take(project(states), self._tokens).unflatten(2, (attention.num_attention_heads, -1)).transpose(1, 2)
            for project in (attention.query, attention.key, attention.value)
        )
        scores = queries * queries.shape[-1] ** -0.5 @ keys.mT
        weights = dropout(attention.dropout, scores.add_(self._apart.to(scores.dtype)).softmax(dim=-1))
        return _take((weights @ values).transpose(1, 2).reshape(-1, states.shape[1]), self._places)


def _lay_out(lengths: Sequence[int], width: int) -> tuple[Tensor, int]:
    """Pack texts into rows by first fit, the longest first. Return their starts, and the number of rows."""
    starts, filled = [0] * len(lengths), [0] * len(lengths)
    for text in sorted(range(len(lengths)), key=lambda text: -lengths[text]):
        row = next(row for row, used in enumerate(filled) if used + lengths[text] <= width)
        starts[text] = row * width + filled[row]
        filled[row] += lengths[text]
    rows = sum(map(bool, filled))
    return torch.tensor(starts), rows + -rows % ROW_STEP


def _add_and_norm(block: Any, inner: Tensor, states: Tensor) -> Tensor:
    normed: Tensor = block.LayerNorm(dropout(block.dropout, block.dense(inner)) + states)
    return normed


def dropout(module: torch.nn.Dropout, values: Tensor) -> Tensor:
    """Apply the module's dropout under torch's seed, drawing 16 of NumPy's random bits a value, which is faster."""
    if not (module.training and module.p):
        return values
    bits = np.random.PCG64(int(torch.randint(1 << 62, ()))).random_raw(values.numel() // 4 + 1).view(np.uint16)
    kept = torch.from_numpy((bits[: values.numel()] >= round(module.p * 2**16)).view(np.uint8))
    return values * kept.view(values.shape).to(values.dtype).div_(1 - module.p)


def _take(states: Tensor, places: Tensor) -> Tensor:
    return states.index_select(0, places.flatten()).view(*places.shape, -1)
