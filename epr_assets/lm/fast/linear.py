"""Matrix products with fixed weights, where nearly all of an LM's time goes."""

from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

VOCABULARY_BLOCK = {"cpu": 2048, "cuda": 32768}


class Linear:
    """On a CPU the weights are laid out for oneDNN once. Torch's default product does so again at every call."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._packed = _can_pack(weight)
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 512) if self._packed else weight
        self._bias = bias

    @classmethod
    def of(cls, *modules: Any) -> Self:
        """One product that gives the outputs of these modules side by side."""
        weight = torch.cat([module.weight.T if isinstance(module, Conv1D) else module.weight for module in modules])
        return cls(weight, None if modules[0].bias is None else torch.cat([module.bias for module in modules]))

    def __call__(self, x: Tensor) -> Tensor:
        if not self._packed:
            return functional.linear(x, self._weight, self._bias)
        product: Tensor = torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, "none", [], "")
        return product


class Vocabulary:
    """The output projection, in blocks whose logits are reduced while they are still in the processor's cache."""

    def __init__(self, weight: Tensor) -> None:
        self._size = VOCABULARY_BLOCK.get(weight.device.type, len(weight))
        self._blocks = [Linear(block) for block in weight.split(self._size)]

    def log_probabilities(self, hidden: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        """For each i, log P(tokens[i]) after the state hidden[rows[i]], in float32."""
        columns = tokens % self._size
        chosen, totals = [], []
        for block in self._blocks:
            logits = block(hidden).float()
            chosen.append(logits[rows, columns.clamp(max=logits.shape[1] - 1)])
            peak = logits.amax(1, keepdim=True)
            totals.append(logits.sub_(peak).exp_().sum(1).log_() + peak[:, 0])
        target = torch.stack(chosen).gather(0, tokens[None] // self._size)[0]
        return target - torch.stack(totals).logsumexp(0)[rows]

    def likeliest(self, hidden: Tensor) -> Tensor:
        """The greedy token after each state. A tie goes to the lowest id, as in a plain argmax."""
        peaks, columns = zip(*(block(hidden).max(1) for block in self._blocks), strict=True)
        best = torch.stack(peaks).argmax(0)
        return best * self._size + torch.stack(columns).gather(0, best[None])[0]


def _can_pack(weight: Tensor) -> bool:
    if weight.device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    return weight.dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
