"""Okapi BM25 with the scores of rank-bm25, in NumPy alone, and the searcher that ranks a pool by it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import Hits, Scores, Searcher, TieBreaker, Vector
from epr_assets.runtime.words import split_words

Text = str | tuple[str, ...]
"""A text, or its parts. A word in one part matches only that word in the same part of another text."""

_K1, _B, _EPSILON = 1.5, 0.75, 0.25
_FREQUENT_SHARE = 0.05
_MAX_DENSE_CELLS = 1 << 24


class BM25:
    def __init__(self, documents: Sequence[Text], lowercase: bool = True, positive_weights: bool = False) -> None:
        """On a small vocabulary, Okapi BM25 gives common words a weight of zero or less, which ranks matches last.

        With `positive_weights`, those words get a small positive weight, and all others keep theirs.
        """
        self._lowercase, self._size = lowercase, len(documents)
        words = [_document_words(document, lowercase) for document in documents]
        self._terms = {word: term for term, word in enumerate(dict.fromkeys(chain.from_iterable(words)))}
        lengths = np.array([len(each) for each in words])
        self._mean_length = int(lengths.sum()) / self._size

        # A posting is a term in a document. They are sorted by term, and those of one term begin at its start.
        spoken = np.fromiter(map(self._terms.__getitem__, chain.from_iterable(words)), np.int64)
        postings, counts = np.unique(spoken * self._size + np.arange(self._size).repeat(lengths), return_counts=True)
        terms, self._documents = np.divmod(postings, self._size)
        holders = np.bincount(terms)
        self._starts: list[int] = [0, *np.cumsum(holders).tolist()]

        self._idf = _idf(holders.tolist(), self._size)
        if positive_weights:
            self._idf = np.where(self._idf > 0, self._idf, _EPSILON * np.log((self._size + 1) / (holders + 0.5)))
        self._weights = self._weight(self._idf[terms], counts, lengths[self._documents])

        # Adding a dense row costs far less for each document than adding a sparse one, so frequent terms get one.
        frequent = min(int((holders > _FREQUENT_SHARE * self._size).sum()), _MAX_DENSE_CELLS // self._size)
        self._dense = {term: self._sum({term: 1}) for term in np.argsort(-holders, kind="stable")[:frequent].tolist()}

    def scores(self, queries: Sequence[Text]) -> Iterator[Scores]:
        """Yield each query's score for every document."""
        for query in queries:
            counts = {self._terms[word]: count for word, count in self.count(query).items() if word in self._terms}
            row = np.zeros(self._size)
            for term, count in counts.items():
                if term in self._dense:
                    row += self._dense[term] if count == 1 else count * self._dense[term]
            if rare := {term: count for term, count in counts.items() if term not in self._dense}:
                row += self._sum(rare)
            yield row

    def count(self, text: Text) -> Counter[str]:
        return Counter(_words(text, self._lowercase))

    def weigh(self, document: Text) -> dict[str, float]:
        """Weigh the words of an added document by the pool's statistics. A new word counts as very rare."""
        counts, rarest = self.count(document), np.log1p(self._size / 1.5)
        idf = np.array([self._idf[self._terms[word]] if word in self._terms else rarest for word in counts])
        weights = self._weight(idf, np.array(list(counts.values())), np.array(counts.total()))
        return dict(zip(counts, weights.tolist(), strict=True))

    def _weight(self, idf: Scores, counts: NDArray[np.intp], lengths: NDArray[np.intp]) -> Scores:
        return idf * counts * (_K1 + 1) / (counts + _K1 * (1 - _B + _B * lengths / self._mean_length))

    def _sum(self, counts: dict[int, int]) -> Scores:
        """Add up, for every document, the weights of these terms times their counts."""
        spans = [(slice(self._starts[term], self._starts[term + 1]), count) for term, count in counts.items()]
        documents = np.concatenate([self._documents[span] for span, _ in spans])
        weights = np.concatenate([count * self._weights[span] for span, count in spans])
        return np.asarray(np.bincount(documents, weights, self._size), dtype=np.float64)


def _idf(holders: Sequence[int], size: int) -> Scores:
    """A word that more than half of the documents hold gets a share of the mean, in place of a negative value."""
    # NumPy's own log and sum round otherwise, and differently on different processors.
    idf = np.array([math.log(size - count + 0.5) - math.log(count + 0.5) for count in holders])
    return np.where(idf < 0, _EPSILON * (np.cumsum(idf)[-1] / len(idf)), idf)


def _document_words(document: Text, lowercase: bool) -> list[str]:
    # The mean length is a divisor, so no document is empty.
    return _words(document, lowercase) or [""]


def _words(text: Text, lowercase: bool) -> list[str]:
    if isinstance(text, str):
        return split_words(text.lower() if lowercase else text)
    return [f"{at} {word}" if at else word for at, part in enumerate(text) for word in _words(part, lowercase)]


class LexicalSearcher(Searcher):
    kind = "bm25"

    def __init__(
        self,
        pool: Sequence[Example],
        lowercase: bool,
        positive_weights: bool = False,
        field: Literal["input_text", "output"] = "input_text",
    ) -> None:
        self.pool = pool
        self._lowercase, self._positive_weights = lowercase, positive_weights
        self._field, self._text = field, attrgetter("search_parts" if field == "input_text" else field)
        self._bm25 = BM25([self._text(example) for example in pool], lowercase, positive_weights)
        self._ties = TieBreaker(pool)

    def embed_queries(self, queries: Sequence[Example]) -> list[Vector]:
        return [self._bm25.count(self._text(query)) for query in queries]

    def embed_examples(self, examples: Sequence[Example]) -> list[Vector]:
        return [self._bm25.weigh(self._text(example)) for example in examples]

    def rank(self, query: Example, vector: Vector, k: int) -> Hits:
        (row,) = self._bm25.scores([self._text(query)])
        best = self._ties.top_in_scope(query.input, row, k, query.scope)
        return list(zip(best.tolist(), row[best].tolist(), strict=True))

    def over(self, pool: Sequence[Example]) -> Searcher:
        return LexicalSearcher(pool, self._lowercase, self._positive_weights, self._field)

    def save(self, folder: Path) -> dict[str, object]:
        return {"lowercase": self._lowercase, "positive_weights": self._positive_weights}
