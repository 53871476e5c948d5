"""Where outputs fall into classes, fits the classifier of `epr_plus`, and finds the rows whose label looks wrong."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from epr_assets import hashing
from epr_assets.data.outputs import MOST_LABELS, are_labels, outputs_repeat
from epr_assets.data.splits import group_of
from epr_assets.runtime.chat import read_calls
from epr_assets.runtime.classifier import Classifier, Vectors, Vocabulary, hashed_terms, softmax
from epr_assets.runtime.dense import SUSPECT_SCALE, ClassifiedEmbedder, DenseSearcher, Embedder
from epr_assets.runtime.example import Example

Rows = NDArray[np.intp]

_MOST_WEIGHTS = 8_000_000
_MOST_ROWS = 100_000
_TERM_SCALE = 0.35
"""The length of a block of terms, beside 1 for the encoder's vector."""

_PRIOR_POWER = 0.85
"""Below 1, a rare class wins a close call. In an agent's log, that finds more of the tool calls among the replies."""

_FOLDS = 5
_SET_ASIDE_BELOW, _LISTED_BELOW = 0.05, 0.2
"""A label is suspect if it is less likely than this, as a share of the likeliest label's probability."""

_FEW_CLASSES_MARGIN = 0.8
"""Divided by the number of classes, this is added to both: among few classes, errors make each wrong label common."""


@dataclass(frozen=True)
class Suspect:
    example: Example
    suggested: str
    plausibility: float
    """The probability of the row's own output, as a share of that of the suggested one."""

    def as_row(self) -> dict[str, object]:
        shown = {name: getattr(self.example, name) for name in ("id", "line", "input", "output")}
        return shown | {"suggested": self.suggested}


def find_suspects(rows: Sequence[Example]) -> list[Suspect]:
    """Return the rows whose label the other rows contradict, the likeliest error first. It needs no encoder."""
    if not outputs_repeat(rows):
        return []
    data = _TrainingSet.of(rows, [row.output for row in rows], np.zeros((len(rows), 0), dtype=np.float32))
    return list(data.suspects(_LISTED_BELOW).values())


def build_searcher(pool: Sequence[Example], encoder: Embedder, vectors: Vectors) -> tuple[DenseSearcher, int]:
    """Index the encoder's vectors of the pool, with a class section if outputs are labels or tool calls.

    Also returns the number of suspects. They do not train the classifier, and rank below sound rows.
    """
    labelled = are_labels(pool)
    names = [row.output if labelled else " ".join(call["name"] for call in read_calls(row.output)) for row in pool]
    if len(set(names)) < 2:
        return DenseSearcher.build(pool, encoder, vectors), 0
    data = _TrainingSet.of(pool, names, vectors)
    # Whether an agent speaks or calls is often open, so a surprising choice there is no sign of an error.
    suspects = list(data.suspects(_SET_ASIDE_BELOW)) if labelled else []
    classifier = data.fit(np.setdiff1d(np.arange(len(pool)), suspects), epochs=10)
    vectors = classifier.extend(pool, vectors)
    vectors[suspects] *= SUSPECT_SCALE
    return DenseSearcher.build(pool, ClassifiedEmbedder(encoder, classifier), vectors), len(suspects)


@dataclass(frozen=True)
class _TrainingSet:
    examples: Sequence[Example]
    names: list[str]
    classes: Rows
    vocabulary: Vocabulary
    terms: csr_array
    vectors: Vectors

    @classmethod
    def of(cls, examples: Sequence[Example], names: Sequence[str], vectors: Vectors) -> Self:
        """`names` has each example's class, and the rarest share one. `vectors` may have no columns."""
        frequent = [name for name, _ in Counter(names).most_common(MOST_LABELS)]
        numbers = {name: number for number, name in enumerate(frequent)}
        classes = np.array([numbers.get(name, MOST_LABELS) for name in names])
        sample = examples[:: len(examples) // _MOST_ROWS + 1]
        terms, holders = np.unique(np.concatenate([hashed_terms(one) for one in sample]), return_counts=True)
        # In a small pool, a word that only one row has is still the best sign of that row's class.
        size = min(_MOST_WEIGHTS // len(frequent), max(np.count_nonzero(holders > 1), 10_000))
        kept = np.sort(np.argsort(-holders, kind="stable")[:size])
        vocabulary = Vocabulary(terms[kept], (np.log((len(sample) + 1) / (holders[kept] + 1)) + 1).astype(np.float32))
        columns, values = zip(*(vocabulary.tf_idf(hashed_terms(one)) for one in examples), strict=True)
        starts = np.cumsum([0, *map(len, columns)])
        matrix = csr_array((np.concatenate(values), np.concatenate(columns), starts), (len(examples), len(kept)))
        return cls(examples, frequent, classes, vocabulary, matrix, vectors)

    def fit(self, rows: Rows, epochs: int) -> Classifier:
        """Fit a softmax regression to these rows by stochastic gradient descent, whose few epochs also regularise it.

        On 15,000 rows of 150 classes this takes seconds, where scikit-learn's solvers take minutes.
        """
        rng, count = np.random.default_rng(0), int(self.classes.max()) + 1
        rows = rng.permutation(rows)[:_MOST_ROWS]
        prior = np.log((np.bincount(self.classes[rows], minlength=count) + 1) / len(rows)).astype(np.float32)
        # Some encoders put all texts in a narrow cone. Centred and scaled, every encoder suits one learning rate.
        mean = self.vectors[rows].mean(axis=0)
        spread = max(float(np.linalg.norm(self.vectors[rows] - mean)) / len(rows) ** 0.5, 1e-3)
        scale = _TERM_SCALE if len(mean) else 2 * _TERM_SCALE
        by_term, by_vector = (np.zeros((part.shape[1], count), np.float32) for part in (self.terms, self.vectors))
        # The rows of a batch pull the same way if they share a class, so few classes need small batches.
        order, size = np.concatenate([rng.permutation(rows) for _ in range(epochs)]), min(max(count, 8), 64)
        for start in range(0, len(order), size):
            batch = order[start : start + size]
            terms, vectors = self.terms[batch], (self.vectors[batch] - mean) / spread
            used, columns = np.unique(terms.indices, return_inverse=True)
            terms = csr_array((terms.data * scale, columns, terms.indptr), (len(batch), len(used)))
            errors = softmax(terms @ by_term[used] + vectors @ by_vector + prior)
            errors[np.arange(len(batch)), self.classes[batch]] -= 1
            errors *= 1 - start / len(order)
            by_term[used] -= terms.T @ errors
            by_vector -= vectors.T @ errors
        by_term *= scale
        by_vector /= spread
        return Classifier(self.vocabulary, by_term, by_vector, _PRIOR_POWER * prior - mean @ by_vector)

    def suspects(self, below: float) -> dict[int, Suspect]:
        """Judge each row by a classifier that saw neither it nor its group. Keys are positions, the likeliest first.

        A correction, which has no line, is never a suspect. Nor is more than half of a class, so none can vanish.
        """
        folds = np.array([hashing.number("fold", group_of(row)) % _FOLDS for row in self.examples])
        scopes = np.unique(["", *(row.scope for row in self.examples)], return_inverse=True)[1][1:]
        rivals, plausibility = self.classes.copy(), np.ones(len(folds))
        for fold in np.unique(folds) if len(set(folds)) > 1 else ():
            others, judged = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            model = self.fit(others, epochs=4)
            # Only the outputs that a row's scope sees compete, so no customer's is suggested to another.
            seen = np.zeros((scopes.max() + 1, len(model.bias)), dtype=bool)
            seen[scopes[others], self.classes[others]] = self.classes[others] < MOST_LABELS
            seen |= seen[0]
            judged = judged[seen[scopes[judged], self.classes[judged]]]
            for rows in np.array_split(judged, len(judged) // 4096 + 1):
                logits = self.terms[rows] @ model.term_weights + self.vectors[rows] @ model.vector_weights + model.bias
                logits[~seen[scopes[rows]]] = -np.inf
                rivals[rows] = logits.argmax(axis=1)
                plausibility[rows] = np.exp(logits[np.arange(len(rows)), self.classes[rows]] - logits.max(axis=1))
        below += _FEW_CLASSES_MARGIN / len(self.names)
        room, found = np.bincount(self.classes) // 2, {}
        for at in np.argsort(plausibility, kind="stable")[: np.count_nonzero(plausibility < below)].tolist():
            if self.examples[at].line and room[self.classes[at]]:
                room[self.classes[at]] -= 1
                found[at] = Suspect(self.examples[at], self.names[rivals[at]], float(plausibility[at]))
        return found
