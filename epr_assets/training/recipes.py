"""The batches and the loss of each recipe: contrastive triples for the paper's methods, rankings for `epr_plus`."""

import math
import random
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, kl_div

from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import Scores
from epr_assets.training.encoders.dual_encoder import DualEncoder, SharedEncoder
from epr_assets.training.labels import Label
from epr_assets.training.loop import Batch

COSINE_SCALE = 20.0
_PARTS_LOSS_WEIGHT = 5.0
TEMPERATURE = 1.5
"""Divides the surrogate's scores."""
DEPTH = 4
"""A query's neighbour is drawn from this many of the best."""
BLOCK = 16_000
"""A batch seeks neighbours in one block of the pool, of at most this many, so an epoch's time is linear in the pool."""

Scorer = Callable[[Sequence[int]], Scores]
"""Maps queries to their scores for a fixed list of candidates, as (queries, candidates)."""

Among = Callable[[Sequence[int]], Scorer]
"""Makes the scorer for some candidates, which are pool positions."""


class Triples:
    """The paper's batches: each query comes with one of its positives and one of its hard negatives."""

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


def contrastive_loss(inputs: Tensor, examples: Tensor, ignored: Tensor | None = None) -> Tensor:
    """Return the paper's loss: the mean negative log likelihood of each input's positive among the batch's examples.

    inputs: (B, width). examples: (2B, width), the positives in the inputs' order and then the hard negatives.
    ignored: (B, 2B), true where an example must not count as a negative of that input.
    """
    similarities = inputs @ examples.T
    if ignored is not None:
        own_positive = torch.eye(*similarities.shape, dtype=torch.bool, device=inputs.device)
        similarities = similarities.masked_fill(ignored.to(inputs.device) & ~own_positive, -torch.inf)
    return cross_entropy(similarities, torch.arange(len(inputs), device=inputs.device))


class Neighbourhoods:
    """The batches of `epr_plus`, in which every text learns to rank all the others.

    Each query brings one example that the surrogate expects to help it, and one whose input looks like its own.
    """

    def __init__(
        self, model: SharedEncoder, pool: Sequence[Example], helpful: Among, alike: Among, parts: csr_array
    ) -> None:
        """`parts` has a row for each example, with ones for its output's parts. The model gains a head for them."""
        model.add_parts_head(torch.from_numpy(parts.sum(axis=0)) / len(pool))
        count = math.ceil(len(pool) / BLOCK)
        blocks = (range(first, len(pool), count) for first in range(count))
        self._helpful, self._blocks = helpful, [(block, (helpful(block), alike(block))) for block in blocks]
        self._texts, self._parts = model.tokenize([example.input_text for example in pool]), parts

    def __len__(self) -> int:
        return len(self._texts)

    def batch(self, queries: Sequence[int], rng: random.Random) -> Batch:
        block, scorers = rng.choice(self._blocks) if len(self._blocks) > 1 else self._blocks[0]
        drawn = [at for scorer in scorers for at in _draw(scorer(queries), queries, block, rng)]
        members = sorted({*queries, *drawn})
        scores = torch.from_numpy(self._helpful(members)(members) / TEMPERATURE).float()
        loss = partial(ranking_and_parts_loss, scores=scores, parts=torch.from_numpy(self._parts[members].toarray()))
        return Batch([[self._texts[at] for at in members]], loss)


def _draw(scores: Scores, queries: Sequence[int], block: range, rng: random.Random) -> list[int]:
    """Draw one of each query's best few other examples. Noise settles ties."""
    scores += np.random.default_rng(rng.getrandbits(32)).random(scores.shape) * 1e-6
    for row, query in zip(scores, queries, strict=True):
        if query in block:
            row[block.index(query)] = -np.inf
    depth = min(DEPTH, scores.shape[1] - 1)
    return [block[rng.choice(best)] for best in np.argpartition(-scores, depth - 1)[:, :depth].tolist()]


def ranking_loss(vectors: Tensor, scores: Tensor) -> Tensor:
    """Return the mean KL divergence between each text's two softmaxes over the others: by `scores` and by cosine.

    vectors: (N, width), of unit length. scores: (N, N), with a row for each text as the query.
    """
    others = ~torch.eye(len(vectors), dtype=torch.bool, device=vectors.device)
    ours, wanted = (
        table[others].view(len(vectors), -1).log_softmax(dim=1)
        for table in (COSINE_SCALE * vectors @ vectors.T, scores.to(vectors.device))
    )
    return kl_div(ours, wanted, reduction="batchmean", log_target=True)


def ranking_and_parts_loss(outputs: Tensor, scores: Tensor, parts: Tensor) -> Tensor:
    """Return the ranking loss plus the cross-entropy of the predicted parts, divided by the number of true parts.

    outputs: (N, width + P), each text's vector and then its logits. parts: (N, P), 1 where its output has that part.
    """
    vectors, logits = outputs[:, : -parts.shape[1]], outputs[:, -parts.shape[1] :]
    missed = binary_cross_entropy_with_logits(logits, parts.to(logits), reduction="sum")
    return ranking_loss(vectors, scores) + _PARTS_LOSS_WEIGHT * missed / max(len(parts), float(parts.sum()))
