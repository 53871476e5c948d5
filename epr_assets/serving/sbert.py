"""A sentence encoder, used as it comes. Its vectors have unit length, so their inner product is the cosine."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer

from epr_assets.hardware import pick_device
from epr_assets.serving.example import Example
from epr_assets.serving.loading import loading, no_progress_bars
from epr_assets.serving.ranking import Scores

_BLOCK = 64


class SentenceEncoder:
    kind: ClassVar[str] = "sentence_encoder"

    def __init__(self, name: str, revision: str | None = None, device: str = "cpu") -> None:
        with loading(name), no_progress_bars():
            self._model = SentenceTransformer(
                name, revision=revision, device=str(pick_device(device)), local_files_only=Path(name).is_dir()
            )
        # Its tokenizer is set up anew at each call, which two threads must not do at once.
        self._lock = threading.Lock()

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A repeated text is encoded once, so that its copies tie exactly."""
        rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        with self._lock:
            vectors = self._model.encode(list(rows), normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, dtype=np.float32)[[rows[text] for text in texts]]

    def embed_queries(self, queries: Sequence[Example]) -> NDArray[np.float32]:
        return self.embed([query.input_text for query in queries])

    def embed_pool(self, examples: Sequence[Example]) -> NDArray[np.float32]:
        return self.embed_queries(examples)

    def similarities(self, documents: Sequence[str], queries: Sequence[str]) -> Iterator[Scores]:
        """Each query's cosine with every document, one block of queries at a time."""
        vectors = self.embed([*documents, *queries])
        for start in range(len(documents), len(vectors), _BLOCK):
            yield from vectors[start : start + _BLOCK] @ vectors[: len(documents)].T

    @no_progress_bars()
    def save(self, folder: Path) -> None:
        self._model.save(str(folder), create_model_card=False)
