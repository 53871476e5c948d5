"""Fits an encoder to a recipe's batches within a memory budget, and resumes from its last epoch after a kill."""

import logging
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from epr_assets import files
from epr_assets.console import progress
from epr_assets.errors import EprError
from epr_assets.models.hardware import Precision, is_out_of_memory, pick_dtype, products_in
from epr_assets.training.encoders.dual_encoder import DualEncoder
from epr_assets.training.encoders.encoder import Encoder, Ids, chunks_by_length

log = logging.getLogger(__name__)

_WARM_UP_SHARE = 0.1
_CLIP_NORM = 2.0
_CPU_ACTIVATIONS = 14_000_000
"""A CPU keeps the activations of this many tokens x layers x width at once, which is about 1.5 GB."""


@dataclass(frozen=True)
class Batch:
    texts: Sequence[Sequence[Ids]]
    """One list of texts for each of the model's encoders."""
    loss: Callable[..., Tensor]
    """Takes each encoder's vectors."""


class Batches(Protocol):
    """A recipe's training data: it has a number of queries, and makes the batch for any few of them."""

    def __len__(self) -> int: ...
    def batch(self, queries: Sequence[int], rng: random.Random) -> Batch: ...


@dataclass(frozen=True)
class Schedule:
    epochs: int
    learning_rate: float
    queries: int | None = None
    """If given, an epoch is a draw of that many queries, in place of them all."""
    batch_size: int = 32
    seed: int = 0
    dtype: Precision = "auto"


class Trainer:
    def __init__(self, model: DualEncoder, batches: Batches, schedule: Schedule) -> None:
        self._model, self._batches, self._schedule = model, batches, schedule
        self._queries = schedule.queries or len(batches)
        self._optimizer = torch.optim.Adam(model.parameters(), lr=schedule.learning_rate, fused=True)
        self._device, config = model.encoders[0].model.device, model.encoders[0].model.config
        self._dtype = pick_dtype(schedule.dtype, self._device)
        # A GPU says when it is full, and the budget then shrinks. A CPU's host would kill the process instead.
        per_token = config.num_hidden_layers * config.hidden_size
        self._budget = _CPU_ACTIVATIONS // per_token if self._device.type == "cpu" else 1 << 17

    def fit(self, checkpoint: Path | None = None) -> list[float]:
        """Train, and return each step's loss. Every epoch has its own seed, so resuming changes no result."""
        schedule = self._schedule
        losses = restore_checkpoint(checkpoint, self._model, self._optimizer) if checkpoint else []
        an_epoch = math.ceil(self._queries / self._schedule.batch_size)
        total = an_epoch * schedule.epochs
        batches = (batch for epoch in range(len(losses) // an_epoch, schedule.epochs) for batch in self._epoch(epoch))
        self._model.train()
        self._use_sparse_embedding_gradients()
        for batch, seed in progress(batches, "Training", total - len(losses), " steps"):
            self._optimizer.param_groups[0]["lr"] = schedule.learning_rate * rate_factor(len(losses), total)
            losses.append(self._step(batch, seed))
            if checkpoint and len(losses) % an_epoch == 0 and len(losses) < total:
                save_checkpoint(checkpoint, self._model, self._optimizer, losses)
        self._model.eval().zero_grad()
        return losses

    def _use_sparse_embedding_gradients(self) -> None:
        """Let each chunk add its tokens' rows to the embeddings' gradient, and not allocate a vocabulary-sized one."""
        for encoder in self._model.encoders:
            table = encoder.model.get_input_embeddings()
            if isinstance(table, torch.nn.Embedding) and table.weight.requires_grad:
                table.sparse, table.weight.grad = True, torch.zeros_like(table.weight)

    def _epoch(self, epoch: int) -> Iterator[tuple[Batch, int]]:
        rng = random.Random(f"{self._schedule.seed} {epoch}")
        shuffled = rng.sample(range(len(self._batches)), self._queries)
        for start in range(0, len(shuffled), self._schedule.batch_size):
            yield self._batches.batch(shuffled[start : start + self._schedule.batch_size], rng), rng.getrandbits(48)

    def _step(self, batch: Batch, seed: int) -> float:
        while True:
            self._optimizer.zero_grad(set_to_none=False)
            try:
                loss = backpropagate(self._model, batch, self._budget, seed, self._dtype)
                break
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if self._budget <= 1:
                    raise EprError("Out of memory in training, even text by text. Use a smaller encoder.") from error
            self._budget //= 2
            log.warning("Out of memory: keeping activations for %d tokens at a time.", self._budget)
        if not math.isfinite(loss):
            raise EprError(
                "Training diverged: the loss is not a number. "
                "Lower training.learning_rate or, for epr_plus, training.plus_learning_rate."
            )
        # torch has no foreach kernels for Apple's GPUs, and raises if it is asked for them.
        foreach = self._device.type in ("cpu", "cuda")
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), _CLIP_NORM, foreach=foreach)
        self._optimizer.step()
        return loss


def rate_factor(step: int, total: int) -> float:
    """Return the share of the peak learning rate at a step: a linear warm-up, and then a linear decay."""
    warm_up = max(1, round(total * _WARM_UP_SHARE))
    return (step + 1) / warm_up if step < warm_up else (total - step) / (total - warm_up + 1)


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


def save_checkpoint(path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer, losses: list[float]) -> None:
    tensors = {"format": torch.tensor(files.FORMAT), "losses": torch.tensor(losses, dtype=torch.float64)}
    tensors |= {f"model/{name}": weight for name, weight in model.state_dict().items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{number}/{name}": value for name, value in state.items()}
    with files.replacing(path) as draft:
        save_file(tensors, draft)


def restore_checkpoint(path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> list[float]:
    """Restore the state, and return the losses of the steps already taken: none where there is no usable checkpoint."""
    try:
        tensors = load_file(path)
    except (FileNotFoundError, SafetensorError):
        return []
    files.check_format(int(tensors["format"]), path)
    weights, states = {}, optimizer.state_dict()
    for key, tensor in tensors.items():
        match key.split("/"):
            case ["model", name]:
                weights[name] = tensor
            case ["optimizer", number, name]:
                states["state"].setdefault(int(number), {})[name] = tensor.clone()
    model.load_state_dict(weights)
    optimizer.load_state_dict(states)
    log.info("Training carries on after step %d.", len(tensors["losses"]))
    return tensors["losses"].tolist()
