"""Training the dual encoder on labelled queries."""

import logging
import math
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from epr_assets.config.settings import Training
from epr_assets.data.example import Example
from epr_assets.errors import EprError
from epr_assets.labelling.labels import Label
from epr_assets.lm.hardware import is_out_of_memory, pick_dtype
from epr_assets.progress import progress
from epr_assets.training.checkpoint import restore_checkpoint, save_checkpoint
from epr_assets.training.encoder import DualEncoder
from epr_assets.training.gradients import Batch, backpropagate

_WARM_UP_SHARE = 0.1
_CLIP_NORM = 2.0
_CPU_ACTIVATIONS = 14_000_000
"""Tokens x layers x width whose activations are kept at once on a CPU: about 1.5 GB."""

log = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self,
        model: DualEncoder,
        pool: Sequence[Example],
        labels: Sequence[Label],
        settings: Training,
        spare_same_output: bool,
    ) -> None:
        """With `spare_same_output`, an example that has a query's output is never one of its negatives."""
        self._model, self._pool, self._labels, self._settings = model, pool, labels, settings
        self._spare_same_output = spare_same_output
        drawable = sorted({position for label in labels for position in (*label.positives, *label.negatives)})
        self._examples = dict(zip(drawable, model.tokenize([pool[at].pair_text for at in drawable]), strict=True))
        inputs = model.tokenize([pool[label.query].input_text for label in labels])
        self._inputs = {label.query: ids for label, ids in zip(labels, inputs, strict=True)}
        self._optimizer = torch.optim.Adam(model.parameters(), lr=settings.learning_rate, fused=True)
        self._device, config = model.input_encoder.model.device, model.input_encoder.model.config
        self._dtype = pick_dtype(settings.dtype, self._device)
        # A GPU says when it is full, and the budget then shrinks. A CPU's host would kill the process instead.
        per_token = config.num_hidden_layers * config.hidden_size
        self._budget = _CPU_ACTIVATIONS // per_token if self._device.type == "cpu" else 1 << 17

    def fit(self, checkpoint: Path | None = None) -> list[float]:
        """The loss of each step. Every epoch has its own seed, so a resumed run ends where an unbroken one does."""
        settings = self._settings
        losses = restore_checkpoint(checkpoint, self._model, self._optimizer) if checkpoint else []
        an_epoch = math.ceil(len(self._labels) / settings.batch_size)
        total = an_epoch * settings.epochs
        batches = (batch for epoch in range(len(losses) // an_epoch, settings.epochs) for batch in self._batches(epoch))
        self._model.train()
        self._use_sparse_embedding_gradients()
        for batch, seed in progress(batches, "Training", total - len(losses), " steps"):
            self._optimizer.param_groups[0]["lr"] = settings.learning_rate * rate_factor(len(losses), total)
            losses.append(self._step(batch, seed))
            if checkpoint and len(losses) % an_epoch == 0 and len(losses) < total:
                save_checkpoint(checkpoint, self._model, self._optimizer, losses)
        self._model.eval().zero_grad()
        return losses

    def _use_sparse_embedding_gradients(self) -> None:
        """Each chunk then adds its few rows to one dense gradient, instead of making a vocabulary-sized one."""
        for encoder in (self._model.input_encoder, self._model.prompt_encoder):
            table = encoder.model.get_input_embeddings()
            if isinstance(table, torch.nn.Embedding):
                table.sparse, table.weight.grad = True, torch.zeros_like(table.weight)

    def _batches(self, epoch: int) -> Iterator[tuple[Batch, int]]:
        rng = random.Random(f"{self._settings.seed} {epoch}")
        shuffled = rng.sample(self._labels, len(self._labels))
        for start in range(0, len(shuffled), self._settings.batch_size):
            labels = shuffled[start : start + self._settings.batch_size]
            drawn = [rng.choice(label.positives) for label in labels] + [
                rng.choice(label.negatives) for label in labels
            ]
            inputs, examples = [self._inputs[label.query] for label in labels], [self._examples[at] for at in drawn]
            yield Batch(inputs, examples, self._ignored(labels, drawn)), rng.getrandbits(48)

    def _ignored(self, labels: Sequence[Label], drawn: Sequence[int]) -> torch.Tensor | None:
        if not self._spare_same_output:
            return None
        outputs = [self._pool[at].output for at in drawn]
        same = [[self._pool[label.query].output == output for output in outputs] for label in labels]
        return torch.tensor(same, device=self._device)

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
            raise EprError("Training diverged: the loss is not a number. Lower training.learning_rate.")
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), _CLIP_NORM, foreach=True)
        self._optimizer.step()
        return loss


def rate_factor(step: int, total: int) -> float:
    """Linear warm-up, then linear decay."""
    warm_up = max(1, round(total * _WARM_UP_SHARE))
    return (step + 1) / warm_up if step < warm_up else (total - step) / (total - warm_up + 1)
