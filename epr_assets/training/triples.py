"""In the paper's batches, each query comes with one of its positives and one of its hard negatives."""

import random
from collections.abc import Sequence
from functools import partial

import torch

from epr_assets.runtime.example import Example
from epr_assets.training.encoders.dual_encoder import DualEncoder
from epr_assets.training.gradients import Batch
from epr_assets.training.labels import Label
from epr_assets.training.loss import contrastive_loss


class Triples:
    def __init__(self, model: DualEncoder, pool: Sequence[Example], labels: Sequence[Label], spare_same_output: bool):
        """With `spare_same_output`, an example that has a query's output is never one of its negatives."""
        self._pool, self._labels, self._spare_same_output = pool, labels, spare_same_output
        drawable = sorted({position for label in labels for position in (*label.positives, *label.negatives)})
        texts = [model.pool_text(pool[at]) for at in drawable]
        self._examples = dict(zip(drawable, model.tokenize(texts), strict=True))
        self._inputs = model.tokenize([pool[label.query].input_text for label in labels])

    def __len__(self) -> int:
        return len(self._labels)

    def batch(self, queries: Sequence[int], rng: random.Random) -> Batch:
        labels = [self._labels[query] for query in queries]
        drawn = [rng.choice(label.positives) for label in labels] + [rng.choice(label.negatives) for label in labels]
        loss = partial(contrastive_loss, ignored=self._ignored(labels, drawn))
        return Batch([[self._inputs[query] for query in queries], [self._examples[at] for at in drawn]], loss)

    def _ignored(self, labels: Sequence[Label], drawn: Sequence[int]) -> torch.Tensor | None:
        if not self._spare_same_output:
            return None
        outputs = [self._pool[at].output for at in drawn]
        return torch.tensor([[self._pool[label.query].output == output for output in outputs] for label in labels])
