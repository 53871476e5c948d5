"""What the holdout says of a trained encoder: its recall, and the best weights for the sections of its vector."""

from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np

from epr_assets.data.outputs import nearness, pattern
from epr_assets.runtime.dense import Embedder, Vectors
from epr_assets.runtime.example import Example, Scopes
from epr_assets.settings import RetrievalSettings
from epr_assets.training.labels import Label


def recall_at(
    k: int, model: Embedder, examples: Sequence[Example], labels: Sequence[Label], among: Sequence[int]
) -> float:
    """Give the mean share of a query's positives in its top k, searching the examples at the positions `among`."""
    similarities = model.embed_queries([examples[label.query] for label in labels]) @ (
        model.embed_pool([examples[position] for position in among]).T
    )
    scopes = Scopes([examples[position] for position in among])
    similarities[~np.array([scopes.visible(examples[label.query].scope) for label in labels])] = -np.inf
    tops = np.asarray(among)[np.argsort(-similarities, axis=1, kind="stable")[:, :k]]
    return float(np.mean([np.isin(label.positives, top).mean() for label, top in zip(labels, tops, strict=True)]))


Weights = tuple[float, float, float]
"""These are the weights of meaning, parts and words."""

_PARTS_WEIGHTS = (0.0, 0.3, 0.6, 1.0)
_WORDS_WEIGHTS = (0.0, 0.1, 0.2, 0.4, 0.8)
_HITS = 8


def choose_weights(
    pool: Sequence[Example],
    pool_sections: Sequence[Vectors],
    holdout: Sequence[Example],
    holdout_sections: Sequence[Vectors],
    given: RetrievalSettings,
) -> Weights:
    """Choose the weights under which the outputs of the holdout's top hits are most like its own.

    A choice counts for its mean gain over the first, less that gain's standard error. So a holdout that is too small to
    tell them apart keeps the first, which is the meaning alone unless a weight is given.
    """
    parts = _PARTS_WEIGHTS if given.parts_weight is None else [given.parts_weight]
    words = _WORDS_WEIGHTS if given.words_weight is None else [given.words_weight]
    choices: list[Weights] = list(product([1.0], parts, words))
    scopes, merits = Scopes(pool), []
    for example, *vectors in zip(holdout, *holdout_sections, strict=True):
        if len(visible := np.flatnonzero(scopes.visible(example.scope))):
            cosines = np.stack([section @ own for section, own in zip(pool_sections, vectors, strict=True)])[:, visible]
            count = min(_HITS, len(visible))
            tops = visible[np.argpartition(-np.array(choices) @ cosines, range(count))[:, :count]]
            merits.append(_merits(example, [[pool[at] for at in top] for top in tops]))
    if len(merits) < 2:
        return choices[0]
    gains = np.array(merits) - np.array(merits)[:, :1]
    return choices[np.argmax(gains.mean(axis=0) - gains.std(axis=0, ddof=1) / len(gains) ** 0.5)]


def _merits(gold: Example, rankings: Sequence[Sequence[Example]]) -> list[float]:
    """A hit counts for having the gold output's pattern and for being near to it, the more so the higher it stands."""
    wanted = pattern(gold.input_text, gold.output)

    @cache
    def likeness(hit: Example) -> float:
        return (pattern(hit.input_text, hit.output) == wanted) + 2 * nearness(gold.output, hit.output)

    return [sum(likeness(hit) / rank for rank, hit in enumerate(hits, 1)) for hits in rankings]
