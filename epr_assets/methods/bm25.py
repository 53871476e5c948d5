"""These rankers search the pool by BM25."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from epr_assets.data.selection import TrainingData
from epr_assets.labelling.similarity import Bm25Settings
from epr_assets.methods.method import SearchRanker
from epr_assets.runtime.bm25 import LexicalSearcher
from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import Searcher


@dataclass(frozen=True)
class InputBm25(SearchRanker):
    field: ClassVar[Literal["input_text", "output"]] = "input_text"

    data: TrainingData
    settings: Bm25Settings

    def identity(self) -> dict[str, object]:
        return self.settings.identity_over([getattr(example, self.field) for example in self.data.pool])

    def searcher(self, pool: Sequence[Example]) -> Searcher:
        return LexicalSearcher(pool, self.settings.lowercase, self.settings.positive_weights, self.field)


class OutputBm25(InputBm25):
    """Only an oracle can use this, since it searches with the gold output."""

    field = "output"
