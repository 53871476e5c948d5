"""A method either has a ranker of its own, or searches an index, whose encoder comes from a recipe."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from epr_assets.lm.named import NamedLM, Work
from epr_assets.methods.feedback import Feedback, LMFeedback
from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import Searcher
from epr_assets.service import Service

Top = Callable[[int], Sequence[Example]]
"""This gives one query's best hits, down to the depth asked for."""

Recipe = Literal["pretrained", "contrastive", "ranking"]
"""An encoder is used as it comes, learns from positives and negatives, or learns to rank as a surrogate does."""


class Ranker(Service, ABC):
    @abstractmethod
    def rank(self, pool: Sequence[Example], queries: Sequence[Example], lm: NamedLM) -> Iterable[Top]:
        """Rank the pool for each query, whose prompt `lm` will answer."""

    def work(self, pool: Sequence[Example], queries: int) -> list[Work]:
        """Say what `rank` would ask of an LM."""
        return []


class SearchRanker(Ranker):
    """This ranks with a searcher, and so it can be saved and served."""

    @abstractmethod
    def searcher(self, pool: Sequence[Example]) -> Searcher: ...

    def rank(self, pool: Sequence[Example], queries: Sequence[Example], lm: NamedLM) -> Iterable[Top]:
        searcher = self.searcher(pool)
        return (partial(searcher.top, query) for query in queries)


@dataclass(frozen=True)
class Method:
    name: str
    description: str
    """This completes the words "examples chosen by"."""
    ranker: type[Ranker] | None = None
    recipe: Recipe | None = None
    feedback: type[Feedback] = LMFeedback
    """The contrastive recipe takes its positives and negatives from this."""
    oracle: bool = False
    """An oracle sees the gold output. All other methods are handed queries without one."""
    costly: bool = False
    """A costly method needs LM work to rank each input, so it runs only when named."""
    each_hit_alone: bool = False
    """Every hit makes a prompt of its own, and the best answer counts."""
    shots: int | None = None
    """Where this is given, the method takes that many examples, whatever `prompt.max_examples` says."""
    same_for_all: bool = False
    """Every input gets the same examples, so a provider can cache them, and `prompt.selection` does not apply."""
    looks_up: bool = False
    """No LM is asked: the answer is the top hit's output."""

    @property
    def label(self) -> str:
        return f"{self.name} (oracle)" if self.oracle else self.name

    @property
    def trained(self) -> bool:
        return self.recipe not in (None, "pretrained")

    @property
    def servable(self) -> bool:
        return not (self.oracle or self.looks_up) and (self.ranker is None or issubclass(self.ranker, SearchRanker))


def fixed(hits: Sequence[Example]) -> Top:
    return lambda depth: hits[:depth]


def by_score(hits: Sequence[Sequence[Example]], scores: Iterable[float | None]) -> list[Top]:
    """Sort each query's hits by the scores, which follow the hits in order. A hit without a score is dropped."""
    remaining, tops = iter(scores), []
    for found in hits:
        scored = {hit: score for hit in found if (score := next(remaining)) is not None}
        tops.append(fixed(sorted(scored, key=lambda hit: -scored[hit])))
    return tops
