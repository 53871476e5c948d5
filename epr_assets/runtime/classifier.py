"""A linear classifier that adds a section to an encoder's vectors: the class that the input's output is likely to have.

A class is a label, or the tools that a reply calls. The classifier reads the encoder's vector and the TF-IDF of the
input's terms. It keeps hashes of terms and no class names, so it holds no text of the rows that trained it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from epr_assets.runtime.example import Example
from epr_assets.runtime.words import split_words

Vectors = NDArray[np.float32]

CLASSIFIER_FILE = "classifier.npz"

_CLASS_SHARE = 0.6
"""The class section's share of a hit's score. The rest is the encoder's cosine."""

_TEMPERATURE = 1.5
"""Softer probabilities tell a sure input from a doubtful one better, which the vote's confidence needs."""

_READ_CHARACTERS = 4000


def hashed_terms(example: Example) -> NDArray[np.int64]:
    """Return an input's distinct terms, each as its block's number in the high 32 bits and its hash in the low.

    The scope is a block. Each turn of a chat has two more: its words and word pairs, and its runs of four letters.
    """
    blocks = [[example.scope] if example.scope else []]
    for part in example.search_parts:
        words = split_words(part[-_READ_CHARACTERS:].lower())
        blocks.append([*words, *map(" ".join, pairwise(["", *words, ""]))])
        blocks.append([f" {word} "[start : start + 4] for word in words for start in range(len(word) - 1)])
    terms = {at << 32 | crc32(term.encode(errors="replace")) for at, block in enumerate(blocks) for term in block}
    return np.array(sorted(terms), dtype=np.int64)


@dataclass(frozen=True)
class Vocabulary:
    terms: NDArray[np.int64]
    """Sorted."""
    idf: Vectors

    def tf_idf(self, terms: NDArray[np.int64]) -> tuple[NDArray[np.intp], Vectors]:
        """Return the columns and values of the terms that are known. Each block has unit length."""
        columns = self.terms.searchsorted(terms).clip(max=len(self.terms) - 1)
        columns = columns[self.terms[columns] == terms]
        blocks, values = self.terms[columns] >> 32, self.idf[columns]
        return columns, (values / np.sqrt(np.bincount(blocks, values**2))[blocks]).astype(np.float32)


@dataclass(frozen=True)
class Classifier:
    vocabulary: Vocabulary
    term_weights: Vectors
    """(terms, classes)"""
    vector_weights: Vectors
    """(the encoder's width, classes)"""
    bias: Vectors

    def extend(self, examples: Sequence[Example], vectors: Vectors) -> Vectors:
        """Append the class section to the encoder's unit vectors of these inputs. The result has unit length too."""
        sections = np.empty((len(examples), len(self.bias)), dtype=np.float32)
        # Row by row, so that an input's vector does not depend on its batch, and its copies tie exactly.
        for section, example, vector in zip(sections, examples, vectors, strict=True):
            columns, values = self.vocabulary.tf_idf(hashed_terms(example))
            logits = values @ self.term_weights[columns] + vector @ self.vector_weights + self.bias
            section[:] = np.sqrt(_CLASS_SHARE * softmax(logits / _TEMPERATURE))
        return np.hstack([vectors * (1 - _CLASS_SHARE) ** 0.5, sections])

    def save(self, folder: Path) -> None:
        known = self.vocabulary
        np.savez(folder / CLASSIFIER_FILE, known.terms, known.idf, self.term_weights, self.vector_weights, self.bias)

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / CLASSIFIER_FILE) as arrays:
            terms, idf, *weights = arrays.values()
        return cls(Vocabulary(terms, idf), *weights)


def softmax(logits: Vectors) -> Vectors:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    probabilities: Vectors = powers / powers.sum(axis=-1, keepdims=True)
    return probabilities
