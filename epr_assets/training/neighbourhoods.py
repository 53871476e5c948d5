"""A batch of `epr_plus` holds pool examples with their neighbours, every one of which ranks all the others."""

import math
import random
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from scipy.sparse import csr_array

from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import Scores
from epr_assets.training.encoders.dual_encoder import SharedEncoder
from epr_assets.training.gradients import Batch
from epr_assets.training.loss import ranking_and_parts_loss

TEMPERATURE = 1.5
"""The surrogate's scores, which are log-probabilities, are divided by this."""
DEPTH = 4
"""A neighbour is drawn from this many of the best."""
BLOCK = 16_000
"""A batch seeks neighbours in one block of the pool, of at most this many, so an epoch's time is linear in the pool."""

Scorer = Callable[[Sequence[int]], Scores]
"""A scorer gives each of some queries a row of scores, with one for each of its candidates."""

Among = Callable[[Sequence[int]], Scorer]
"""This makes the scorer for some candidates, which are pool positions."""


class Neighbourhoods:
    """A query brings one example that should help it, and one whose input looks like its own."""

    def __init__(
        self, model: SharedEncoder, pool: Sequence[Example], helpful: Among, alike: Among, parts: csr_array
    ) -> None:
        """`parts` has a row for each example, with ones for its output's parts. The model gains a head for them."""
        model.add_sections(pool, torch.from_numpy(parts.sum(axis=0)) / len(pool))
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
