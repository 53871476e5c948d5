"""The gradients of one batch, within a memory budget."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from epr_assets.training.encoder import DualEncoder, Encoder, Ids, chunks_by_length
from epr_assets.training.loss import contrastive_loss


@dataclass(frozen=True)
class Batch:
    inputs: Sequence[Ids]
    examples: Sequence[Ids]
    ignored: Tensor | None


def backpropagate(model: DualEncoder, batch: Batch, budget: int, seed: int, dtype: torch.dtype) -> float:
    """Add the batch's gradients to the model's and return its loss, keeping activations for `budget` tokens at most.

    Chunks past the budget use gradient caching (Gao et al. 2021): they are encoded without activations, and once the
    loss has given the gradient of their vectors they are encoded again, one at a time and under the same dropout.
    """
    sides = [(model.input_encoder, batch.inputs), (model.prompt_encoder, batch.examples)]
    again: list[tuple[Encoder, list[Ids], int, Tensor]] = []
    embedded, held = [], 0
    for encoder, texts in sides:
        rows: dict[Ids, int] = {}
        parts = []
        for chunk in chunks_by_length(texts, min(encoder.chunk_tokens, budget)):
            seed += 1
            held += len(chunk) * len(chunk[-1])
            with torch.set_grad_enabled(held <= budget):
                vectors = _encode(encoder, chunk, seed, dtype)
            if held > budget:
                vectors = vectors.clone().requires_grad_()
                again.append((encoder, chunk, seed, vectors))
            parts.append(vectors)
            rows |= {text: row for row, text in enumerate(chunk, len(rows))}
        embedded.append(torch.cat(parts)[[rows[text] for text in texts]])
    loss = contrastive_loss(embedded[0], embedded[1], batch.ignored)
    loss.backward()
    for encoder, chunk, chunk_seed, vectors in again:
        torch.autograd.backward(_encode(encoder, chunk, chunk_seed, dtype), vectors.grad)
    return loss.item()


def _encode(encoder: Encoder, chunk: list[Ids], seed: int, dtype: torch.dtype) -> Tensor:
    torch.manual_seed(seed)
    with torch.autocast(encoder.model.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
        return encoder.forward(chunk).float()
