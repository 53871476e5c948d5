"""Measures how many of the holdout's positives an encoder finds."""

from collections.abc import Sequence

import numpy as np

from epr_assets.runtime.dense import Embedder
from epr_assets.runtime.example import Example, Scopes
from epr_assets.training.labels import Label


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
