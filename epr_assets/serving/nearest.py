"""A FAISS index finds the vectors that have the largest inner product with a query's.

A small index compares the query with every vector. A large one first scans codes of two bits a dimension, and then
scores a shortlist exactly. So only which hits are found is approximate, and never their scores.
"""

import faiss
import numpy as np
from numpy.typing import NDArray

from epr_assets.serving.searcher import Hits

Vectors = NDArray[np.float32]

_TRAINING_VECTORS = 2048
_HITS, _RECALL = 8, 0.99
_SCAN_COST = 16
"""Scanning all codes takes about as long as scoring this many shortlists exactly."""


def flat_index(vectors: Vectors) -> faiss.Index:
    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    return index


def approximate_index(vectors: Vectors, queries: Vectors) -> faiss.Index:
    """Build an index whose shortlist is long enough for these queries. At worst, that makes every search exact.

    Unlike a graph or clusters, a scan of codes builds in seconds, and finds any scope's examples equally well.
    """
    sample = vectors[:: max(1, len(vectors) // _TRAINING_VECTORS)]
    apart = _mean_apart(sample)
    codes = faiss.IndexPQFastScan(apart.d_out, apart.d_out // 2, 4, faiss.METRIC_INNER_PRODUCT)
    index = faiss.IndexRefineFlat(faiss.IndexPreTransform(apart, codes))
    index.train(sample)
    index.add(vectors)
    index.k_factor = max(32, len(vectors) // 1024)
    best = index.refine_index.search(queries, _HITS)[0]
    # Copies of a vector tie, so a hit counts by its score, to within rounding.
    lowest = best[:, -1:] - 1e-5 * np.abs(best[:, :1])
    while _scans(index, _HITS, len(vectors)) and np.mean(index.search(queries, _HITS)[0] >= lowest) < _RECALL:
        index.k_factor *= 2
    return index


def nearest(index: faiss.Index, vector: Vectors, k: int, visible: NDArray[np.bool_]) -> Hits:
    """Find the k best among the vectors that are marked as visible."""
    count = int(np.count_nonzero(visible))
    if not (k := min(k, count)):
        return []
    selector = None if count == len(visible) else faiss.IDSelectorBitmap(np.packbits(visible, bitorder="little"))
    options = among = faiss.SearchParameters(sel=selector)
    if isinstance(index, faiss.IndexRefine):
        if _scans(index, k, count):
            options = faiss.IndexRefineSearchParameters(k_factor=_shortlist(index, k) / k, base_index_params=among)
        else:
            index = index.refine_index
    (scores,), (positions,) = index.search(vector[None], k, params=options)
    # FAISS pads a short list with -1, which as a position would name the pool's last example, whatever its scope.
    return [(at, score) for at, score in zip(positions.tolist(), scores.tolist(), strict=True) if at >= 0]


def _shortlist(index: faiss.IndexRefine, k: int) -> float:
    """The length was found for eight hits. Many more hits need a longer list, but not in proportion."""
    return float(index.k_factor * _HITS + 32 * max(0, k - _HITS))


def _scans(index: faiss.IndexRefine, k: int, visible: int) -> bool:
    """Tell whether the codes save time. Where few vectors are visible, an exact search is quicker."""
    return visible > _SCAN_COST * _shortlist(index, k)


def _mean_apart(sample: Vectors) -> faiss.LinearTransform:
    """Give the vectors' common direction a code of its own, in a way that changes no inner product.

    Many encoders put all texts in a narrow cone. Spread over all codes, its axis would drown their differences.
    """
    width, mean = sample.shape[1], sample.mean(axis=0)
    axis = mean / (np.linalg.norm(mean) or 1)
    matrix = np.vstack([axis, np.zeros((1 + width % 2, width)), np.eye(width) - np.outer(axis, axis)])
    transform = faiss.LinearTransform(width, len(matrix))
    faiss.copy_array_to_vector(matrix.astype(np.float32).ravel(), transform.A)
    transform.is_trained = True
    return transform
