"""A method either has a ranker of its own, or searches an index whose encoder comes from a recipe."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from epr_assets.lm.named import NamedLM, Work
from epr_assets.reads.context import Context, Read
from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import Searcher

Top = Callable[[int], Sequence[Example]]
"""Returns one query's best hits, down to the depth asked for."""

Recipe = Literal["pretrained", "contrastive", "ranking"]
"""An encoder is used as it comes, learns from positives and negatives, or learns to rank as a surrogate does."""

Feedback = Literal["lm", "bm25", "overlap"]
"""What scores a query's candidates for the contrastive recipe. The paper's trained methods differ in this alone."""


class Ranker(ABC):
    """Orders the pool for each query, without an index."""

    reads: Sequence[Read] = ()
    """Joins the `reads` of the steps that use the ranker."""
    version = 0
    """Raise it when a change to the code changes the ranking."""

    @abstractmethod
    def rank(self, ctx: Context, pool: Sequence[Example], queries: Sequence[Example], lm: NamedLM) -> Iterable[Top]:
        """Rank the pool for each query, whose prompt `lm` will answer."""

    def estimate_cost(self, ctx: Context, pool: Sequence[Example], queries: int) -> list[Work]:
        """Estimate the LM calls of `rank`, for `epr plan`."""
        return []


class SearchRanker(Ranker):
    """A ranker that is built on a `Searcher`, and so can be saved and served."""

    @abstractmethod
    def searcher(self, ctx: Context, pool: Sequence[Example]) -> Searcher: ...

    def rank(self, ctx: Context, pool: Sequence[Example], queries: Sequence[Example], lm: NamedLM) -> Iterable[Top]:
        return searching(self.searcher(ctx, pool), queries)


@dataclass(frozen=True)
class Method:
    name: str
    description: str
    """Completes the words "examples chosen by"."""
    ranker: Ranker | None = None
    recipe: Recipe | None = None
    feedback: Feedback = "lm"
    oracle: bool = False
    """An oracle sees the gold output. All other methods are handed queries without one."""
    costly: bool = False
    """A costly method needs LM calls to rank each input, so it runs only when named."""
    each_hit_alone: bool = False
    """Every hit makes a prompt of its own, and the best answer counts."""
    shots: int | None = None
    """If given, the method takes that many examples, whatever `prompt.max_examples` says."""
    same_for_all: bool = False
    """Every input gets the same examples, so a provider can cache them."""
    looks_up: bool = False
    """No LM is asked: the answer is the output of a hit."""
    searches_as: str = ""
    """The method whose index this one searches, if not its own. For `vote`, the graph puts the registered one here."""

    @property
    def label(self) -> str:
        return f"{self.name} (oracle)" if self.oracle else self.name

    @property
    def trained(self) -> bool:
        return self.recipe not in (None, "pretrained")

    @property
    def servable(self) -> bool:
        return not (self.oracle or self.looks_up) and (self.ranker is None or isinstance(self.ranker, SearchRanker))

    @property
    def fixed_settings(self) -> dict[str, object]:
        """The values that this method's steps read in place of the run's own."""
        return {} if self.shots is None else {"prompt.max_examples": self.shots}


def fixed(hits: Sequence[Example]) -> Top:
    return lambda depth: hits[:depth]


def searching(searcher: Searcher, queries: Iterable[Example]) -> Iterable[Top]:
    return (partial(searcher.top, query) for query in queries)
