"""Measures a trained encoder's recall on the holdout, and tunes the weight of its parts' section there."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from epr_assets.data.outputs import nearness, pattern
from epr_assets.runtime.dense import Embedder, Vectors
from epr_assets.runtime.example import Example, Scopes
from epr_assets.training.encoders.dual_encoder import SharedEncoder
from epr_assets.training.encoders.encoder import PARTS_WIDTH
from epr_assets.training.labels import Label

_PARTS_WEIGHTS = (0.0, 0.3, 0.6, 1.0)
_HITS = 8


def recall_at(
    k: int, model: Embedder, examples: Sequence[Example], labels: Sequence[Label], among: Sequence[int]
) -> float:
    """Return the mean share of a query's positives in its top k, searching the examples at the positions `among`."""
    similarities = model.embed_queries([examples[label.query] for label in labels]) @ (
        model.embed_pool([examples[position] for position in among]).T
    )
    scopes = Scopes([examples[position] for position in among])
    similarities[~np.array([scopes.visible(examples[label.query].scope) for label in labels])] = -np.inf
    tops = np.asarray(among)[np.argsort(-similarities, axis=1, kind="stable")[:, :k]]
    return float(np.mean([np.isin(label.positives, top).mean() for label, top in zip(labels, tops, strict=True)]))


def weigh_parts(
    model: SharedEncoder, pool: Sequence[Example], holdout: Sequence[Example], given: float | None
) -> tuple[float, Vectors]:
    """Set the weight of the model's parts, tuned unless it is `given`. Return it, and the pool's vectors under it."""
    if not model.encoders[0].parts_head:
        return 0.0, model.embed_pool(pool)
    # Under equal weights, one encoding gives both sections, and so the vectors for any other weight.
    model.set_parts_weight(1)
    meaning, parts = np.split(model.embed_pool([*pool, *holdout]) * 2**0.5, [-PARTS_WIDTH], axis=1)
    weight = choose_parts_weight(pool, holdout, meaning, parts) if given is None else given
    model.set_parts_weight(weight)
    vectors = np.hstack([meaning, parts * weight**0.5]) / (1 + weight) ** 0.5 if weight else meaning
    return weight, np.ascontiguousarray(vectors[: len(pool)])


def choose_parts_weight(pool: Sequence[Example], holdout: Sequence[Example], meaning: Vectors, parts: Vectors) -> float:
    """Return the weight of the parts under which the outputs of the holdout's top hits are most like its own.

    `meaning` and `parts` are the two unit sections of the pool's vectors, and then of the holdout's. A weight is scored
    by its mean gain over 0, less that gain's standard error, so a holdout too small to tell them apart keeps 0.
    """
    scopes, merits, size = Scopes(pool), [], len(pool)
    for at, example in enumerate(holdout, size):
        if len(visible := np.flatnonzero(scopes.visible(example.scope))):
            scores = meaning[:size] @ meaning[at] + np.outer(_PARTS_WEIGHTS, parts[:size] @ parts[at])
            count = min(_HITS, len(visible))
            tops = visible[np.argpartition(-scores[:, visible], range(count))[:, :count]]
            merits.append(_merits(example, [[pool[hit] for hit in top] for top in tops]))
    if len(merits) < 2:
        return 0.0
    gains = np.array(merits) - np.array(merits)[:, :1]
    return _PARTS_WEIGHTS[np.argmax(gains.mean(axis=0) - gains.std(axis=0, ddof=1) / len(gains) ** 0.5)]


def _merits(gold: Example, rankings: Sequence[Sequence[Example]]) -> list[float]:
    """Score each ranking: a hit gains for the gold output's pattern and for nearness to it, divided by its rank."""
    wanted = pattern(gold.input_text, gold.output)

    @cache
    def likeness(hit: Example) -> float:
        return (pattern(hit.input_text, hit.output) == wanted) + 2 * nearness(gold.output, hit.output)

    return [sum(likeness(hit) / rank for rank, hit in enumerate(hits, 1)) for hits in rankings]
