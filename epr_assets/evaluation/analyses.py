"""The computations behind the paper's analyses: which answers copy an example, and a map of the embeddings."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from epr_assets.data.outputs import pattern


def copied_from(
    text: str, prediction: str, hit_inputs: Sequence[str], hit_outputs: Sequence[str], abstract: bool
) -> int | None:
    """Give the rank, from 0, of the best hit that the prediction copies. An exact copy is an abstract one too."""
    wanted = pattern(text, prediction)
    for rank, (hit_input, hit_output) in enumerate(zip(hit_inputs, hit_outputs, strict=True)):
        if prediction == hit_output or (abstract and wanted == pattern(hit_input, hit_output)):
            return rank
    return None


def map_embeddings(vectors: NDArray[np.float32]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Give each vector's t-SNE point and its OPTICS cluster: 0 is the largest, and -1 is none."""
    from sklearn.cluster import OPTICS
    from sklearn.manifold import TSNE

    perplexity = min(30.0, (len(vectors) - 1) / 3)
    points = TSNE(perplexity=perplexity, max_iter=500, init="random", random_state=0).fit_transform(vectors)
    with np.errstate(divide="ignore", invalid="ignore"):
        found = OPTICS(min_samples=max(2, len(vectors) // 100)).fit_predict(points)
    by_size = np.argsort(-np.bincount(found[found >= 0]), kind="stable")
    numbers = {int(cluster): number for number, cluster in enumerate(by_size)}
    return points, np.array([numbers.get(cluster, -1) for cluster in found])
