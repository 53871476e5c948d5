"""A batch of `epr_plus` holds pool examples with their neighbours, every one of which ranks all the others."""

import random
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from epr_assets.encoders.dual_encoder import DualEncoder
from epr_assets.serving.example import Example
from epr_assets.serving.ranking import Scores
from epr_assets.training.gradients import Batch
from epr_assets.training.loss import ranking_loss

TEMPERATURE = 1.5
"""The surrogate's scores, which are log-probabilities, are divided by this."""
DEPTH = 4
"""A neighbour is drawn from this many of the best."""

Scorer = Callable[[Sequence[int]], Scores]
"""A scorer gives each of some queries a row of scores, with one for each pool example."""


class Neighbourhoods:
    """A query brings one example that should help it, and one whose input looks like its own."""

    def __init__(self, model: DualEncoder, pool: Sequence[Example], helpful: Scorer, alike: Scorer) -> None:
        self._helpful, self._alike = helpful, alike
        self._texts = model.tokenize([example.input_text for example in pool])

    def __len__(self) -> int:
        return len(self._texts)

    def batch(self, queries: Sequence[int], rng: random.Random) -> Batch:
        drawn = [at for scorer in (self._helpful, self._alike) for at in _draw(scorer, queries, rng)]
        members = sorted({*queries, *drawn})
        scores = torch.from_numpy(self._helpful(members)[:, members] / TEMPERATURE).float()
        return Batch([[self._texts[at] for at in members]], partial(ranking_loss, scores=scores))


def _draw(scorer: Scorer, queries: Sequence[int], rng: random.Random) -> list[int]:
    """Draw one of each query's best few other examples. Noise settles ties."""
    scores = scorer(queries)
    scores += np.random.default_rng(rng.getrandbits(32)).random(scores.shape) * 1e-6
    scores[np.arange(len(queries)), queries] = -np.inf
    depth = min(DEPTH, scores.shape[1] - 1)
    return [int(rng.choice(best)) for best in np.argpartition(-scores, depth - 1)[:, :depth].tolist()]
