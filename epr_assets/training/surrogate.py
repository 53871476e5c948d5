"""The surrogate: a linear model of the scoring LM. Fitted to about 1,000 of its scores, it scores any two examples.

An LM gains from a demonstration by copying from it, and is misled by the rest. So a score is taken to be linear in how
much two examples share, and in how much the candidate has besides, under a few views of an example.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
from scipy.optimize import nnls
from scipy.sparse import csr_array, hstack
from sklearn.feature_extraction.text import TfidfVectorizer

from epr_assets.data.outputs import find_keywords, pattern
from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import Scores
from epr_assets.runtime.words import split_words
from epr_assets.training.labels import CandidateSet

Words = Sequence[Hashable]

_VIEWS: dict[str, tuple[str, int | None]] = {
    "input words": ("input", 1),
    "input word pairs": ("input", 2),
    "output words": ("output", 1),
    "output word pairs": ("output", 2),
    "whole output": ("output", None),
    "pattern words": ("pattern", 1),
    "pattern word triples": ("pattern", 3),
    "whole pattern": ("pattern", None),
}
_PART_VIEWS = ("pattern words", "pattern word triples", "output word pairs", "whole output")
_MOST_PARTS = 2000
_SAMPLE = 16_000
"""This many examples tell well enough how rare a term is."""

Weights = Mapping[str, tuple[float, float]]
"""For each view, the gain of a term that both examples have, and the cost of one that only the candidate has."""

SIMILAR_INPUTS: Weights = {"input words": (1, 0.3)}
"""Under these weights, the surrogate ranks examples by how much their inputs look like the query's."""

SIMILAR_OUTPUTS: Weights = {"input words": (0.2, 0), "output word pairs": (1, 0.3), "pattern word triples": (1, 0.3)}
"""The fallback where the LM's scores are flat: an example helps as far as its output is like the query's."""

_TYPICAL_SPREAD = 4.0
"""Roughly the standard deviation of the merits among one query's candidates."""

_MERIT_SCALE, _LEAST_LOSS = 15.0, 0.05


def merit(log_probability: float) -> float:
    """Return what the surrogate predicts: minus the logarithm of the LM's loss, so that halving any loss counts alike.

    An answer is right only where the loss is near zero. Fitted to the log-probability itself, the weights would mostly
    tell a bad candidate from a worse one.
    """
    return -_MERIT_SCALE * math.log(max(-log_probability, _LEAST_LOSS))


def with_sample(examples: Sequence[Example], sets: Sequence[CandidateSet]) -> tuple[list[Example], list[CandidateSet]]:
    """Keep the examples that the sets name and an even sample of the rest, and return them with the sets renumbered."""
    named = (at for found in sets for at in (found.query, *found.candidates))
    sample = range(0, len(examples), max(1, len(examples) // _SAMPLE))
    numbers = {at: number for number, at in enumerate(sorted({*sample, *named}))}
    sets = [CandidateSet(numbers[one.query], [numbers[at] for at in one.candidates], one.scores) for one in sets]
    return [examples[at] for at in numbers], sets


class Overlaps:
    """Each example's terms under each view, weighted by inverse document frequency."""

    def __init__(self, examples: Sequence[Example]) -> None:
        keywords = find_keywords(examples)
        words: dict[str, Sequence[Words]] = {
            "input": [split_words(example.input_text.lower()) for example in examples],
            "output": [split_words(example.output) for example in examples],
            "pattern": [pattern(example.input_text, example.output, keywords) for example in examples],
        }
        self.terms = {view: _terms(words[reading], length) for view, (reading, length) in _VIEWS.items()}
        self.sizes = {view: terms.power(2).sum(axis=1) for view, terms in self.terms.items()}

    def features(self, queries: Sequence[int], candidates: Sequence[int]) -> Scores:
        """Return (pairs, 2 x views): the weight of the shared terms, and minus that of the candidate's other terms."""
        columns = []
        for view, terms in self.terms.items():
            shared = (terms[queries] * terms[candidates]).sum(axis=1)
            columns += [shared, shared - self.sizes[view][candidates]]
        return np.stack(columns, axis=1)

    def frequent_parts(self) -> csr_array:
        """Return (examples, parts), with 1 where an output has a part. Only the most frequent parts get a column."""
        parts = (hstack([self.terms[view] for view in _PART_VIEWS], format="csr") > 0).astype(np.float32)
        holders = parts.sum(axis=0)
        count = np.clip(np.count_nonzero(holders > 1), 1, _MOST_PARTS)
        return parts[:, np.argsort(-holders, kind="stable")[:count]]

    def fit(self, sets: Sequence[CandidateSet]) -> Weights:
        """Fit the weights by non-negative least squares on the differences among each query's candidates."""
        centred = self._differences(sets)
        weights = nnls(centred[:, :-1], centred[:, -1])[0].reshape(-1, 2).tolist()
        return {view: (gain, cost) for view, (gain, cost) in zip(self.terms, weights, strict=True)}

    def like_merits(self, weights: Weights, sets: Sequence[CandidateSet]) -> Weights:
        """Scale weights that have another unit, so that their scores spread as merits do."""
        flat = [weight for view in self.terms for weight in weights.get(view, (0, 0))]
        spread = float((self._differences(sets)[:, :-1] @ flat).std()) if sets else 0.0
        scale = _TYPICAL_SPREAD / spread if spread > 1e-9 else 1.0
        return {view: (gain * scale, cost * scale) for view, (gain, cost) in weights.items()}

    def _differences(self, sets: Sequence[CandidateSet]) -> Scores:
        """Return a row for each pair, of its features and then its score, less their means over the query's set."""
        counts = [len(found.candidates) for found in sets]
        queries = np.repeat([found.query for found in sets], counts).tolist()
        features = self.features(queries, [at for found in sets for at in found.candidates])
        table = np.column_stack([features, np.concatenate([found.scores for found in sets])])
        return np.concatenate([part - part.mean(axis=0) for part in np.split(table, np.cumsum(counts)[:-1])])


def _terms(texts: Sequence[Words], length: int | None) -> csr_array:
    """Return (texts, n-grams) with the roots of the IDF, so that two rows' product is the weight of shared n-grams."""

    def ngrams(words: Words) -> list[str]:
        padded = [0, *words, 1] if length != 1 else list(words) or [0]
        size = min(length or len(padded), len(padded))
        return [repr(padded[start : start + size]) for start in range(len(padded) - size + 1)]

    return csr_array(TfidfVectorizer(analyzer=ngrams, binary=True, norm=None).fit_transform(texts)).sqrt()


class Surrogate:
    """Predicts any candidate's merit for any query, up to a constant for each query."""

    def __init__(self, overlaps: Overlaps, weights: Weights) -> None:
        self._queries = hstack([overlaps.terms[view] * sum(both) for view, both in weights.items()], format="csr")
        self._queries.eliminate_zeros()
        self._candidates = hstack([overlaps.terms[view] for view in weights], format="csr")
        self._costs = np.sum([overlaps.sizes[view] * cost for view, (_, cost) in weights.items()], axis=0)

    def among(self, candidates: Sequence[int]) -> Callable[[Sequence[int]], Scores]:
        """Return a function from queries to their scores for these candidates, as (queries, candidates)."""
        by_term, costs = self._candidates[candidates].T.tocsr(), self._costs[candidates]
        return lambda queries: (self._queries[queries] @ by_term).toarray() - costs
