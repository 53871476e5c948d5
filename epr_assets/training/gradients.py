"""The gradients of a batch are computed within a memory budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from epr_assets.models.hardware import products_in
from epr_assets.training.encoders.dual_encoder import DualEncoder
from epr_assets.training.encoders.encoder import Encoder, Ids, chunks_by_length


@dataclass(frozen=True)
class Batch:
    texts: Sequence[Sequence[Ids]]
    """There is one list of texts for each of the model's encoders."""
    loss: Callable[..., Tensor]
    """It takes each encoder's vectors."""


def backpropagate(model: DualEncoder, batch: Batch, budget: int, seed: int, dtype: torch.dtype) -> float:
    """Add the batch's gradients to the model's and return its loss, keeping activations for `budget` tokens at most.

    Chunks past the budget use gradient caching (Gao et al. 2021): they are encoded without activations, and once the
    loss has given the gradient of their vectors they are encoded again, one at a time and under the same dropout.
    """
    again: list[tuple[Encoder, list[Ids], int, Tensor]] = []
    embedded, held = [], 0
    for encoder, texts in zip(model.encoders, batch.texts, strict=True):
        rows: dict[Ids, int] = {}
        parts = []
        for chunk in chunks_by_length(texts, min(encoder.chunk_tokens, budget)):
            seed += 1
            held += sum(map(len, chunk)) if encoder.packs else len(chunk) * len(chunk[-1])
            with torch.set_grad_enabled(held <= budget):
                vectors = _encode(encoder, chunk, seed, dtype)
            if held > budget:
                vectors = vectors.clone().requires_grad_()
                again.append((encoder, chunk, seed, vectors))
            parts.append(vectors)
            rows |= {text: row for row, text in enumerate(chunk, len(rows))}
        embedded.append(torch.cat(parts)[[rows[text] for text in texts]])
    loss = batch.loss(*embedded)
    loss.backward()
    for encoder, chunk, chunk_seed, vectors in again:
        torch.autograd.backward(_encode(encoder, chunk, chunk_seed, dtype), vectors.grad)
    return loss.item()


def _encode(encoder: Encoder, chunk: list[Ids], seed: int, dtype: torch.dtype) -> Tensor:
    torch.manual_seed(seed)
    with products_in(dtype, encoder.model.device):
        return encoder.forward(chunk).float()
