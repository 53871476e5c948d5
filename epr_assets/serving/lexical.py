"""This searcher ranks the pool by BM25."""

from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Literal

from epr_assets.serving.bm25 import BM25
from epr_assets.serving.example import Example
from epr_assets.serving.ranking import TieBreaker
from epr_assets.serving.searcher import Hits, Searcher, Vector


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
        self._field, self._text = field, attrgetter(field)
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

    def scores(self, query: Vector, examples: Sequence[Vector]) -> list[float]:
        return [sum((count * weights.get(word, 0.0) for word, count in query.items()), 0.0) for weights in examples]

    def over(self, pool: Sequence[Example]) -> Searcher:
        return LexicalSearcher(pool, self._lowercase, self._positive_weights, self._field)

    def save(self, folder: Path) -> dict[str, object]:
        return {"lowercase": self._lowercase, "positive_weights": self._positive_weights}
