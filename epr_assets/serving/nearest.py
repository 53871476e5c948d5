"""A FAISS index finds the vectors that have the largest inner product with a query's.

A small index compares the query with every vector. A large one first scans codes of two bits a dimension, and then
scores the best of those exactly. So only which hits are found is approximate, and never their scores.
"""

import faiss
import numpy as np
from numpy.typing import NDArray

from epr_assets.serving.searcher import Hits

APPROXIMATE_FROM = 50_000
"""From about this many vectors, an exact search takes longer than a small encoder does."""

_TRAINING_VECTORS = 2048
_SHORTLIST_A_HIT = 32
_SHORTLIST_SHARE = 1 / 128
_SCAN_COST = 16
"""Scanning all codes takes about as long as scoring this many shortlists exactly."""


def build_index(vectors: NDArray[np.float32]) -> faiss.Index:
    return approximate_index(vectors) if len(vectors) >= APPROXIMATE_FROM else flat_index(vectors)


def flat_index(vectors: NDArray[np.float32]) -> faiss.Index:
    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    return index


def approximate_index(vectors: NDArray[np.float32]) -> faiss.Index:
    """Unlike a graph or clusters, a scan of codes builds in seconds, and finds any scope's examples equally well."""
    count, width = vectors.shape
    parts = width if width % 2 else width // 2
    index = faiss.index_factory(width, f"PQ{parts}x4fs,RFlat", faiss.METRIC_INNER_PRODUCT)
    index.train(vectors[:: max(1, count // _TRAINING_VECTORS)])
    index.add(vectors)
    return index


def nearest(index: faiss.Index, vector: NDArray[np.float32], k: int, visible: NDArray[np.bool_]) -> Hits:
    """Find the k best among the vectors that are marked as visible."""
    count = int(np.count_nonzero(visible))
    if not (k := min(k, count)):
        return []
    selector = None if count == len(visible) else faiss.IDSelectorBitmap(np.packbits(visible, bitorder="little"))
    options = among = faiss.SearchParameters(sel=selector)
    if isinstance(index, faiss.IndexRefine):
        shortlist = max(_SHORTLIST_A_HIT * k, _SHORTLIST_SHARE * index.ntotal)
        if count > _SCAN_COST * shortlist:
            options = faiss.IndexRefineSearchParameters(k_factor=shortlist / k, base_index_params=among)
        else:
            index = index.refine_index
    (scores,), (positions,) = index.search(vector[None], k, params=options)
    # FAISS pads a short list with -1, which as a position would name the pool's last example, whatever its scope.
    return [(at, score) for at, score in zip(positions.tolist(), scores.tolist(), strict=True) if at >= 0]
