"""The matrix products with fixed weights, where nearly all of an LM's time goes."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

VOCABULARY_BLOCK = {"cpu": 1024, "cuda": 32768}

_TYPICAL_ROWS = 256


class Linear:
    """Multiplies by a weight of shape [outputs, inputs], and adds a bias if it has one."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._weight, self._bias = weight.T, bias

    def __call__(self, x: Tensor) -> Tensor:
        return x @ self._weight if self._bias is None else torch.addmm(self._bias, x, self._weight)

    def plus(self, x: Tensor, addend: Tensor) -> Tensor:
        """Return the product plus `addend`, which may be overwritten."""
        addend.addmm_(x, self._weight)
        return addend if self._bias is None else addend.add_(self._bias)

    def times(self, x: Tensor, factor: Tensor) -> Tensor:
        """Return the product times `factor`, element by element. `factor` may be overwritten."""
        return factor.mul_(self(x))

    def silu(self, x: Tensor) -> Tensor:
        """Return the product after the SiLU activation."""
        return torch.nn.functional.silu(self(x), inplace=True)


class PackedLinear(Linear):
    """Holds the weight in oneDNN's own layout, into which torch would otherwise copy it for every product."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._weight, self._bias = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS), bias

    def __call__(self, x: Tensor) -> Tensor:
        return self._then(x, "none")

    def plus(self, x: Tensor, addend: Tensor) -> Tensor:
        return self._with(x, addend, "add")

    def times(self, x: Tensor, factor: Tensor) -> Tensor:
        return self._with(x, factor, "mul")

    def silu(self, x: Tensor) -> Tensor:
        return self._then(x, "swish")

    def _then(self, x: Tensor, activation: str) -> Tensor:
        result: Tensor = torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, activation, [], "")
        return result

    def _with(self, x: Tensor, other: Tensor, operation: str) -> Tensor:
        result: Tensor = torch.ops.mkldnn._linear_pointwise.binary(x, other, self._weight, self._bias, operation)
        return result


def can_pack(weight: Tensor) -> bool:
    """Say whether to use oneDNN's layout for this weight. In float32, torch's usual library is the faster one."""
    return weight.is_cpu and weight.dtype == torch.bfloat16 and _packing_works()


@cache
def _packing_works() -> bool:
    """Try oneDNN's operators once. They are private to torch, so a release may drop or change them."""
    ones = torch.ones(2, 2, dtype=torch.bfloat16)
    try:
        if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return False
        packed = PackedLinear(ones)
        # The products are 2, 4 and 8 in turn, and SiLU leaves 16 as it is.
        return bool((packed.silu(packed.times(ones, packed.plus(ones, packed(ones)))) == 16).all())
    except (AttributeError, RuntimeError, TypeError):
        return False


def fuse_linears(*modules: Any) -> Linear:
    """Return one linear layer that gives the outputs of several modules, concatenated."""
    weight = torch.cat([part.weight.T if isinstance(part, Conv1D) else part.weight for part in modules])
    bias = None if modules[0].bias is None else torch.cat([part.bias for part in modules])
    # A CPU multiplies faster by memory laid out as [inputs, outputs], most of all with few rows.
    return PackedLinear(weight, bias) if can_pack(weight) else Linear(weight.T.contiguous().T, bias)


class LMHead:
    """Computes logits in blocks, and reduces each block while it is still in the processor's cache."""

    def __init__(self, weight: Tensor) -> None:
        self._size = VOCABULARY_BLOCK["cuda" if weight.is_cuda else "cpu"]
        self._blocks = [(PackedLinear if can_pack(weight) else Linear)(block) for block in weight.split(self._size)]

    def log_probabilities(self, hidden: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        """Return, for each i and in float32, the log-probability of tokens[i] after the state hidden[rows[i]]."""
        columns = tokens % self._size
        chosen, totals = [], []
        for block in self._blocks:
            logits = block(hidden).float()
            chosen.append(logits[rows, columns.clamp(max=logits.shape[1] - 1)])
            peak = logits.amax(1, keepdim=True)
            totals.append(logits.sub_(peak).exp_().sum(1).log_() + peak[:, 0])
        target = torch.stack(chosen).gather(0, tokens[None] // self._size)[0]
        return target - torch.stack(totals).logsumexp(0)[rows]

    def argmax(self, hidden: Tensor) -> Tensor:
        """Return the greedy token after each state. A tie goes to the lowest id, as in torch's argmax."""
        peaks, columns = zip(*(block(hidden).max(1) for block in self._blocks), strict=True)
        best = torch.stack(peaks).argmax(0)
        return best * self._size + torch.stack(columns).gather(0, best[None])[0]
