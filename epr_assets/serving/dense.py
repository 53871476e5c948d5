"""A dense searcher finds pool examples by the inner product of vectors, in a FAISS index."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Protocol, Self

import faiss
import numpy as np
from numpy.typing import NDArray

from epr_assets.serving.example import Example
from epr_assets.serving.searcher import Hits, Searcher

INDEX_FILE = "index.faiss"


class Embedder(Protocol):
    kind: ClassVar[str]

    def embed_queries(self, queries: Sequence[Example]) -> NDArray[np.float32]: ...
    def embed_pool(self, examples: Sequence[Example]) -> NDArray[np.float32]: ...
    def save(self, folder: Path) -> None: ...


class DenseSearcher(Searcher):
    def __init__(self, pool: Sequence[Example], embedder: Embedder, index: faiss.Index) -> None:
        self.pool, self._embedder, self._index, self.kind = pool, embedder, index, embedder.kind

    @classmethod
    def build(cls, pool: Sequence[Example], embedder: Embedder) -> Self:
        return cls(pool, embedder, _flat_index(embedder.embed_pool(pool)))

    def search(self, queries: Sequence[Example], k: int) -> list[Hits]:
        scores, positions = self._index.search(self._embedder.embed_queries(queries), min(k, len(self.pool)))
        return [list(zip(*hits, strict=True)) for hits in zip(positions.tolist(), scores.tolist(), strict=True)]

    def over(self, pool: Sequence[Example]) -> Searcher:
        """Return a searcher over another pool, encoding only the examples that are new."""
        rows = {example: row for row, example in enumerate(self.pool)}
        vectors = all_vectors(self._index)
        if new := [example for example in pool if example not in rows]:
            rows |= {example: row for row, example in enumerate(new, len(self.pool))}
            vectors = np.concatenate([vectors, self._embedder.embed_pool(new)])
        return DenseSearcher(pool, self._embedder, _flat_index(vectors[[rows[example] for example in pool]]))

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


def _flat_index(vectors: NDArray[np.float32]) -> faiss.Index:
    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    return index
