"""Sets the approximate index beside the flat one, for recall and for the time of a `select` less the encoder."""

import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from benchmarks import inputs
from benchmarks.measure import Options, Row, timed
from epr_assets import PromptRetriever
from epr_assets.data.built_in import BREAK, MTOP, SMCALFLOW
from epr_assets.runtime.dense import DenseSearcher, approximate_index, flat_index
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import Packer, Tokens
from epr_assets.runtime.template import Template
from epr_assets.training.encoders.sbert import SentenceEncoder

Vectors = NDArray[np.float32]

SIZES = (10_000, 50_000, 130_000, 1_000_000)
QUERIES = 200
SMALL_SCOPE = 20


class Encoded:
    """Stands in for an encoder. An input is the number of its vector."""

    kind: ClassVar[str] = "encoded"

    def __init__(self, vectors: Vectors) -> None:
        self._vectors = vectors

    def embed_queries(self, queries: Sequence[Example]) -> Vectors:
        return self._vectors[[int(query.input) for query in queries]]

    def embed_pool(self, examples: Sequence[Example]) -> Vectors:
        return self.embed_queries(examples)

    def save(self, folder: Path) -> None:
        np.save(folder, self._vectors)


def rows(options: Options) -> list[Row]:
    examples = [one for data in (MTOP, BREAK, SMCALFLOW) for one in inputs.examples(options, "train", data)]
    texts = [example.input for example in random.Random(0).sample(examples, len(examples))]
    with inputs.encoder_name(options) as name:
        real, packer = (
            SentenceEncoder(name).embed(texts),
            Packer(Template(), Tokens.from_model(name), 2048, 128, 8, False),
        )
    sizes = (10_000,) if options.toy else SIZES
    return [row for size in sizes for row in _compare(real[QUERIES:], size, Encoded(real[:QUERIES]), packer)]


def _compare(real: Vectors, size: int, asked: Encoded, packer: Packer) -> Iterator[Row]:
    vectors, start = extended(real, size), time.perf_counter()
    indexes = [approximate_index(vectors, vectors[:: size // QUERIES])]
    built = f"built in {time.perf_counter() - start:.1f} s; {min(size, len(real)):,} real vectors"
    indexes.append(flat_index(vectors))
    scopes = ["small"] * SMALL_SCOPE + ["half"] * (size // 2) + ["other"] * (size - size // 2 - SMALL_SCOPE)
    cases = {"": None} | ({"half": "half of them", "small": f"{SMALL_SCOPE} of them"} if size == SIZES[2] else {})
    for scope, seen in cases.items():
        pool = [Example(str(n), "x", scope=scopes[n] if scope else "") for n in range(size)]
        ours, flat = (_time(PromptRetriever(DenseSearcher(pool, asked, index), packer), scope) for index in indexes)
        # Copies of a vector tie, so a hit counts if it scores as much as the flat index's eighth.
        recall = np.mean(ours[1] >= flat[1][:, -1:] - 1e-6)
        if recall < 0.98:
            raise AssertionError(f"Recall at 8 is {recall} in a pool of {size}.")
        work = f"searching a pool of {size:,}" + (f", for a scope with {seen}" if seen else "")
        yield Row(work, "a flat index", ours[0], flat[0], "ms", flat[0] / ours[0], f"recall {recall:.4f}; {built}")


def _time(retriever: PromptRetriever, scope: str) -> tuple[float, NDArray[np.float64]]:
    """Return the milliseconds of one `select`, and the scores of all hits."""

    def select(count: int) -> list[list[float]]:
        return [[hit.score for hit in retriever.select(str(n), scope=scope)] for n in range(count)]

    timing = timed(lambda: select(QUERIES), repeats=1, warm_up=lambda: select(3))
    return timing.seconds / QUERIES * 1000, np.array(timing.result)


def extended(real: Vectors, size: int) -> Vectors:
    """Each further vector is a real one, moved by half of the difference between two others, at unit length."""
    draws, parts = np.random.default_rng(0), [real[:size]]
    for start in range(len(real), size, 50_000):
        near, towards, away = real[draws.integers(len(real), size=(3, min(50_000, size - start)))]
        moved = near + (towards - away) / 2
        parts.append(moved / np.linalg.norm(moved, axis=1, keepdims=True))
    return np.concatenate(parts)
