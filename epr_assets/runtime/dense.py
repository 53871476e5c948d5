"""Dense search: a FAISS index finds the pool vectors that have the largest inner product with a query's.

A small index compares the query with every vector. A large one first scans codes of two bits a dimension, and then
scores a shortlist exactly. So only which hits are found is approximate, and never their scores.
"""

import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Protocol, Self

import faiss
import numpy as np
from numpy.typing import NDArray

from epr_assets.runtime.classifier import CLASSIFIER_FILE, Classifier
from epr_assets.runtime.classifier import Vectors as Vectors
from epr_assets.runtime.example import Example, Scopes
from epr_assets.runtime.searcher import Hits, Searcher, Vector

_TRAINING_VECTORS = 2048
_HITS, _RECALL = 8, 0.995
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
    index.k_factor = max(32, len(vectors) // 4096)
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
    """Return the shortlist's length. It was tuned for eight hits, and grows less than in proportion for more."""
    return float(index.k_factor * _HITS + 32 * max(0, k - _HITS))


def _scans(index: faiss.IndexRefine, k: int, visible: int) -> bool:
    """Tell whether the codes save time. Where few vectors are visible, an exact search is quicker."""
    return visible > _SCAN_COST * _shortlist(index, k)


def _mean_apart(sample: Vectors) -> faiss.LinearTransform:
    """Return a transform that gives the vectors' common direction a code of its own, and keeps inner products.

    Many encoders put all texts in a narrow cone. Spread over all codes, its axis would drown their differences.
    """
    width, mean = sample.shape[1], sample.mean(axis=0)
    axis = mean / (np.linalg.norm(mean) or 1)
    matrix = np.vstack([axis, np.zeros((1 + width % 2, width)), np.eye(width) - np.outer(axis, axis)])
    transform = faiss.LinearTransform(width, len(matrix))
    faiss.copy_array_to_vector(matrix.astype(np.float32).ravel(), transform.A)
    transform.is_trained = True
    return transform


INDEX_FILE, _ENCODERS = "index.faiss", "encoders"

APPROXIMATE_FROM = 50_000
"""From about this many vectors, an exact search takes longer than a small encoder does."""

_TRIAL_QUERIES = 200

SUSPECT_SCALE = 0.5
"""The vector of a row whose label looks wrong is shortened to this, so it ranks below any sound row that is near."""


class Embedder(Protocol):
    kind: str

    def embed_queries(self, queries: Sequence[Example]) -> Vectors: ...
    def embed_pool(self, examples: Sequence[Example]) -> Vectors: ...
    def save(self, folder: Path) -> None: ...


class ClassifiedEmbedder:
    """An encoder whose vectors gain a classifier's section."""

    def __init__(self, encoder: Embedder, classifier: Classifier) -> None:
        self._encoder, self._classifier, self.kind = encoder, classifier, encoder.kind

    def embed_queries(self, queries: Sequence[Example]) -> Vectors:
        return self._classifier.extend(queries, self._encoder.embed_queries(queries))

    def embed_pool(self, examples: Sequence[Example]) -> Vectors:
        return self._classifier.extend(examples, self._encoder.embed_pool(examples))

    def save(self, folder: Path) -> None:
        self._encoder.save(folder)
        self._classifier.save(folder)


class DenseSearcher(Searcher):
    def __init__(
        self, pool: Sequence[Example], embedder: Embedder, index: faiss.Index, suspects: Collection[Example] = ()
    ) -> None:
        self.pool, self._embedder, self._index, self.kind = pool, embedder, index, embedder.kind
        self._scopes, self._suspects = Scopes(pool), suspects

    @classmethod
    def build(cls, pool: Sequence[Example], embedder: Embedder, vectors: Vectors | None = None) -> Self:
        """Encode the pool, unless its vectors are given, and index it."""
        vectors = embedder.embed_pool(pool) if vectors is None else vectors
        return cls(pool, embedder, build_index(pool, embedder, vectors))

    @classmethod
    def load(cls, pool: Sequence[Example], folder: Path, read_encoder: Callable[[Path], Embedder]) -> Self:
        """Read what `save` wrote."""
        embedder = read_encoder(folder / _ENCODERS)
        if (folder / _ENCODERS / CLASSIFIER_FILE).exists():
            embedder = ClassifiedEmbedder(embedder, Classifier.load(folder / _ENCODERS))
        return cls(pool, embedder, read_index(folder))

    def embed_queries(self, queries: Sequence[Example]) -> list[Vector]:
        return list(self._embedder.embed_queries(queries))

    def embed_examples(self, examples: Sequence[Example]) -> list[Vector]:
        return list(self._embedder.embed_pool(examples))

    def rank(self, query: Example, vector: Vector, k: int) -> Hits:
        return nearest(self._index, vector, k, self._scopes.visible(query.scope))

    def suspecting(self, suspects: Collection[Example]) -> Self:
        """Return this searcher, set to rank these rows low when `over` adds them."""
        return type(self)(self.pool, self._embedder, self._index, suspects)

    def over(self, pool: Sequence[Example]) -> Searcher:
        """Return a searcher over another pool, encoding only the examples that are new."""
        rows = {example: row for row, example in enumerate(self.pool)}
        # A large pool's vectors take gigabytes, so they are copied once, with the first row in place of each new one.
        vectors = self._index.reconstruct_batch(np.array([rows.get(example, 0) for example in pool], dtype=np.int64))
        if new := {at: example for at, example in enumerate(pool) if example not in rows}:
            vectors[list(new)] = self._embedder.embed_pool(list(new.values()))
            vectors[[at for at, example in new.items() if example in self._suspects]] *= SUSPECT_SCALE
        return DenseSearcher.build(pool, self._embedder, vectors)

    def save(self, folder: Path) -> dict[str, object]:
        self.save_index(folder)
        self._embedder.save(folder / _ENCODERS)
        return {}

    def save_index(self, folder: Path) -> None:
        # Through Python's own file, so that a full disk is an OSError like any other.
        with (folder / INDEX_FILE).open("wb") as file:
            file.write(faiss.serialize_index(self._index).data)


def read_index(folder: Path) -> faiss.Index:
    return faiss.read_index(os.fspath(folder / INDEX_FILE))


def all_vectors(index: faiss.Index) -> Vectors:
    vectors: Vectors = index.reconstruct_n(0, index.ntotal)
    return vectors


def build_index(pool: Sequence[Example], embedder: Embedder, vectors: Vectors) -> faiss.Index:
    if len(pool) < APPROXIMATE_FROM:
        return flat_index(vectors)
    return approximate_index(vectors, embedder.embed_queries(pool[:: len(pool) // _TRIAL_QUERIES]))
