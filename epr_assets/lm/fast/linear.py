"""Matrix products with fixed weights, where nearly all of an LM's time goes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

VOCABULARY_BLOCK = {"cpu": 1024, "cuda": 32768}


class Linear:
    """One product that gives the outputs of several modules side by side."""

    def __init__(self, *modules: Any) -> None:
        # A CPU multiplies faster by [inputs, outputs] than by torch's usual layout, most of all with few rows.
        self._weight = torch.cat(
            [part.weight if isinstance(part, Conv1D) else part.weight.T for part in modules], 1
        ).contiguous()
        self._bias = None if modules[0].bias is None else torch.cat([part.bias for part in modules])

    def __call__(self, x: Tensor) -> Tensor:
        return x @ self._weight if self._bias is None else torch.addmm(self._bias, x, self._weight)

    def add_to(self, total: Tensor, x: Tensor) -> None:
        total.addmm_(x, self._weight)
        if self._bias is not None:
            total += self._bias


class Vocabulary:
    """The output projection, in blocks whose logits are reduced while they are still in the processor's cache."""

    def __init__(self, weight: Tensor) -> None:
        self._size = VOCABULARY_BLOCK["cuda" if weight.is_cuda else "cpu"]
        self._blocks = weight.split(self._size)

    def log_probabilities(self, hidden: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        """For each i, log P(tokens[i]) after the state hidden[rows[i]], in float32."""
        columns = tokens % self._size
        chosen, totals = [], []
        for block in self._blocks:
            logits = functional.linear(hidden, block).float()
            chosen.append(logits[rows, columns.clamp(max=len(block) - 1)])
            peak = logits.amax(1, keepdim=True)
            totals.append(logits.sub_(peak).exp_().sum(1).log_() + peak[:, 0])
        target = torch.stack(chosen).gather(0, tokens[None] // self._size)[0]
        return target - torch.stack(totals).logsumexp(0)[rows]

    def likeliest(self, hidden: Tensor) -> Tensor:
        """The greedy token after each state. A tie goes to the lowest id, as in a plain argmax."""
        peaks, columns = zip(*(functional.linear(hidden, block).max(1) for block in self._blocks), strict=True)
        best = torch.stack(peaks).argmax(0)
        return best * self._size + torch.stack(columns).gather(0, best[None])[0]
