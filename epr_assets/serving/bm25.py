"""Okapi BM25 takes its statistics from rank-bm25, and is scored as matrix products over blocks of queries."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from rank_bm25 import BM25Okapi

from epr_assets.serving.ranking import Scores
from epr_assets.serving.words import split_words

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BLOCK_CELLS = 1 << 20
_FREQUENT_SHARE = 0.05
_MAX_DENSE_CELLS = 1 << 24


class BM25:
    def __init__(self, documents: Sequence[str], lowercase: bool = True, positive_weights: bool = False) -> None:
        """On a small vocabulary, rank-bm25 gives common words a weight of zero or less, which ranks matches last.

        With `positive_weights`, those words get a small positive weight, and all others keep theirs.
        """
        self._lowercase = lowercase
        okapi = _statistics(documents, lowercase)
        self._terms = {term: column for column, term in enumerate(okapi.idf)}
        weights = self._counts(okapi.doc_freqs)
        lengths = np.repeat(okapi.doc_len, np.diff(weights.indptr))
        damping = okapi.k1 * (1 - okapi.b + okapi.b * lengths / okapi.avgdl)
        idf = np.array(list(okapi.idf.values()))
        if positive_weights:
            holders = np.bincount(weights.indices, minlength=len(idf))
            idf = np.where(idf > 0, idf, okapi.epsilon * np.log((len(documents) + 1) / (holders + 0.5)))
        self._idf, self._shape = idf, (okapi.k1, okapi.b, okapi.avgdl, len(documents))
        weights.data = idf[weights.indices] * weights.data * (okapi.k1 + 1) / (weights.data + damping)

        # Adding a dense row costs far less for each document than adding a sparse one, so frequent terms get one.
        by_term = weights.T.tocsr()
        frequency = np.diff(by_term.indptr)
        commonest = np.argsort(-frequency, kind="stable")
        dense_rows = min(int((frequency > _FREQUENT_SHARE * len(documents)).sum()), _MAX_DENSE_CELLS // len(documents))
        self._frequent, self._rare = commonest[:dense_rows], commonest[dense_rows:]
        self._dense, self._sparse = by_term[self._frequent].toarray(), by_term[self._rare]

    def scores(self, queries: Sequence[str]) -> Iterator[Scores]:
        """Give each query's score for every document. Only one small block of queries is held at a time."""
        counts = self._counts([Counter(_words(query, self._lowercase)) for query in queries])
        frequent, rare = counts[:, self._frequent], counts[:, self._rare]
        step = max(1, _BLOCK_CELLS // self._dense.shape[1])
        for start in range(0, len(queries), step):
            block = frequent[start : start + step] @ self._dense
            extra = (rare[start : start + step] @ self._sparse).tocoo()
            block[extra.row, extra.col] += extra.data
            yield from block

    def count(self, text: str) -> Counter[str]:
        return Counter(_words(text, self._lowercase))

    def weigh(self, document: str) -> dict[str, float]:
        """Give each word of a further document its weight under today's statistics. A new word counts as very rare."""
        (k1, b, mean_length, size), counts = self._shape, self.count(document)
        damping = k1 * (1 - b + b * counts.total() / mean_length)
        idf = {word: self._idf[self._terms[word]] if word in self._terms else np.log1p(size / 1.5) for word in counts}
        return {word: float(idf[word] * count * (k1 + 1) / (count + damping)) for word, count in counts.items()}

    def _counts(self, bags: Sequence[Mapping[str, int]]) -> "csr_array":
        from scipy.sparse import csr_array

        known = [[term for term in bag if term in self._terms] for bag in bags]
        columns = [self._terms[term] for terms in known for term in terms]
        counts = [bag[term] for bag, terms in zip(bags, known, strict=True) for term in terms]
        starts = np.cumsum([0, *map(len, known)])
        return csr_array((np.array(counts, dtype=float), columns, starts), shape=(len(bags), len(self._terms)))


def all_weights_are_positive(documents: Sequence[str], lowercase: bool) -> bool:
    """Tell whether these documents score the same with `positive_weights` as without."""
    return bool(min(_statistics(documents, lowercase).idf.values()) > 0)


def _statistics(documents: Sequence[str], lowercase: bool) -> BM25Okapi:
    # rank-bm25 divides by the size of its vocabulary, which must therefore not be empty.
    return BM25Okapi([_words(document, lowercase) or [""] for document in documents])


def _words(text: str, lowercase: bool) -> list[str]:
    return split_words(text.lower() if lowercase else text)
