"""This searcher ranks the pool by BM25."""

from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Literal

from epr_assets.serving.bm25 import BM25
from epr_assets.serving.example import Example
from epr_assets.serving.ranking import TieBreaker
from epr_assets.serving.searcher import Hits, Searcher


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

    def search(self, queries: Sequence[Example], k: int) -> list[Hits]:
        rows = self._bm25.scores([self._text(query) for query in queries])
        return [
            [(int(position), float(row[position])) for position in self._ties.top(query.input, row, k)]
            for query, row in zip(queries, rows, strict=True)
        ]

    def over(self, pool: Sequence[Example]) -> Searcher:
        return LexicalSearcher(pool, self._lowercase, self._positive_weights, self._field)

    def save(self, folder: Path) -> dict[str, object]:
        return {"lowercase": self._lowercase, "positive_weights": self._positive_weights}
