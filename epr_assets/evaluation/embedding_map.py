"""Embeddings are drawn on a two-dimensional map, and clustered there."""

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import OPTICS
from sklearn.manifold import TSNE


def map_embeddings(vectors: NDArray[np.float32]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Give each vector's t-SNE point and its OPTICS cluster: 0 is the largest, and -1 is none."""
    perplexity = min(30.0, (len(vectors) - 1) / 3)
    points = TSNE(perplexity=perplexity, max_iter=500, init="random", random_state=0).fit_transform(vectors)
    with np.errstate(divide="ignore", invalid="ignore"):
        found = OPTICS(min_samples=max(2, len(vectors) // 100)).fit_predict(points)
    by_size = np.argsort(-np.bincount(found[found >= 0]), kind="stable")
    numbers = {int(cluster): number for number, cluster in enumerate(by_size)}
    return points, np.array([numbers.get(cluster, -1) for cluster in found])
