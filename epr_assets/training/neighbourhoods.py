"""The batches of `epr_plus`: pool examples with their neighbours, every one of which ranks all the others."""

import random
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from epr_assets.labelling.surrogate import Overlaps, Surrogate, Weights
from epr_assets.serving.dual_encoder import DualEncoder
from epr_assets.serving.example import Example
from epr_assets.training.gradients import Batch
from epr_assets.training.loss import ranking_loss

TEMPERATURE = 1.5
"""Of the surrogate's scores, which are log-probabilities."""
DEPTH = 4
"""A neighbour is drawn from this many of the best."""


class Neighbourhoods:
    """A query brings one example that should help it, and one whose input looks like its own."""

    def __init__(self, model: DualEncoder, pool: Sequence[Example], weights: Weights, look_alikes: bool = True) -> None:
        overlaps = Overlaps(pool)
        self._helpful = Surrogate(overlaps, weights)
        self._alike = Surrogate(overlaps, {"input words": (1, 0.3)}) if look_alikes else self._helpful
        self._texts = model.tokenize([example.input_text for example in pool])

    def __len__(self) -> int:
        return len(self._texts)

    def batch(self, queries: Sequence[int], rng: random.Random) -> Batch:
        drawn = [at for judge in (self._helpful, self._alike) for at in _draw(judge, queries, rng)]
        members = sorted({*queries, *drawn})
        scores = torch.from_numpy(self._helpful.scores(members)[:, members] / TEMPERATURE).float()
        return Batch([[self._texts[at] for at in members]], partial(ranking_loss, scores=scores))


def _draw(judge: Surrogate, queries: Sequence[int], rng: random.Random) -> list[int]:
    """One of each query's best few other examples. Noise settles ties."""
    scores = judge.scores(queries)
    scores += np.random.default_rng(rng.getrandbits(32)).random(scores.shape) * 1e-6
    scores[np.arange(len(queries)), queries] = -np.inf
    depth = min(DEPTH, scores.shape[1] - 1)
    return [int(rng.choice(best)) for best in np.argpartition(-scores, depth - 1)[:, :depth].tolist()]
