"""A dense searcher finds pool examples by the inner product of vectors, in a FAISS index."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, Self

import faiss
import numpy as np
from numpy.typing import NDArray

from epr_assets.serving.example import Example
from epr_assets.serving.nearest import approximate_index, flat_index, nearest
from epr_assets.serving.scopes import Scopes
from epr_assets.serving.searcher import Hits, Searcher, Vector

INDEX_FILE = "index.faiss"

APPROXIMATE_FROM = 50_000
"""From about this many vectors, an exact search takes longer than a small encoder does."""

_TRIAL_QUERIES = 200


class Embedder(Protocol):
    kind: str

    def embed_queries(self, queries: Sequence[Example]) -> NDArray[np.float32]: ...
    def embed_pool(self, examples: Sequence[Example]) -> NDArray[np.float32]: ...
    def save(self, folder: Path) -> None: ...


class DenseSearcher(Searcher):
    def __init__(self, pool: Sequence[Example], embedder: Embedder, index: faiss.Index) -> None:
        self.pool, self._embedder, self._index, self.kind = pool, embedder, index, embedder.kind
        self._scopes = Scopes(pool)

    @classmethod
    def build(cls, pool: Sequence[Example], embedder: Embedder, vectors: NDArray[np.float32] | None = None) -> Self:
        """Encode the pool, unless its vectors are given, and index it."""
        vectors = embedder.embed_pool(pool) if vectors is None else vectors
        return cls(pool, embedder, build_index(pool, embedder, vectors))

    def embed_queries(self, queries: Sequence[Example]) -> list[Vector]:
        return list(self._embedder.embed_queries(queries))

    def embed_examples(self, examples: Sequence[Example]) -> list[Vector]:
        return list(self._embedder.embed_pool(examples))

    def rank(self, query: Example, vector: Vector, k: int) -> Hits:
        return nearest(self._index, vector, k, self._scopes.visible(query.scope))

    def scores(self, query: Vector, examples: Sequence[Vector]) -> list[float]:
        return [float(score) for score in np.array(examples) @ query]

    def over(self, pool: Sequence[Example]) -> Searcher:
        """Return a searcher over another pool, encoding only the examples that are new."""
        rows = {example: row for row, example in enumerate(self.pool)}
        vectors = all_vectors(self._index)
        if new := [example for example in pool if example not in rows]:
            rows |= {example: row for row, example in enumerate(new, len(self.pool))}
            vectors = np.concatenate([vectors, self._embedder.embed_pool(new)])
        return DenseSearcher.build(pool, self._embedder, vectors[[rows[example] for example in pool]])

    def save(self, folder: Path) -> dict[str, object]:
        self.save_index(folder)
        self._embedder.save(folder / "encoders")
        return {}

    def save_index(self, folder: Path) -> None:
        # Through Python's own file, so that a full disk is an OSError like any other.
        with (folder / INDEX_FILE).open("wb") as file:
            file.write(faiss.serialize_index(self._index).data)


def read_index(folder: Path) -> faiss.Index:
    return faiss.read_index(os.fspath(folder / INDEX_FILE))


def all_vectors(index: faiss.Index) -> NDArray[np.float32]:
    vectors: NDArray[np.float32] = index.reconstruct_n(0, index.ntotal)
    return vectors


def build_index(pool: Sequence[Example], embedder: Embedder, vectors: NDArray[np.float32]) -> faiss.Index:
    if len(pool) < APPROXIMATE_FROM:
        return flat_index(vectors)
    return approximate_index(vectors, embedder.embed_queries(pool[:: len(pool) // _TRIAL_QUERIES]))
