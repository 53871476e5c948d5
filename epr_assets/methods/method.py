"""What the pipeline asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Step, Work
from epr_assets.serving.example import Example
from epr_assets.serving.searcher import Searcher

Top = Callable[[int], Sequence[Example]]
"""Gives one query's best hits, down to the depth asked for."""


class Method(ABC):
    name: str
    description: str
    oracle = False
    """Sees the gold output. All other methods are handed queries without one."""
    costly = False
    """Needs LM work for each evaluation example, so it runs only when named."""
    each_hit_alone = False
    """Every hit makes a prompt of its own, and the best answer counts."""

    @abstractmethod
    def rank(self, run: Pipeline, queries: Sequence[Example], lm: str) -> Iterable[Top]: ...

    def steps(self) -> list[Step]:
        """The assets of its own that come before its prompts, upstream first."""
        return []

    def reads(self, run: Pipeline) -> dict[str, object]:
        """What `rank` depends on, other than its steps."""
        return {}

    def work(self, run: Pipeline) -> list[Work]:
        """The LM work of `rank`."""
        return []

    @property
    def label(self) -> str:
        """Its name where results are shown."""
        return f"{self.name} (oracle)" if self.oracle else self.name

    @property
    def source(self) -> str:
        """The asset that it searches."""
        steps = self.steps()
        return steps[-1].key if steps else "examples"

    def examples(self, run: Pipeline) -> list[Example]:
        """What it is evaluated on."""
        size = run.settings.evaluation.costly_size
        return run.data.evaluation_set[: size if self.costly and size != "all" else None]


class SearchMethod(Method):
    """A method that is a search of the pool, and so can be saved and served."""

    @abstractmethod
    def searcher(self, run: Pipeline) -> Searcher: ...

    def rank(self, run: Pipeline, queries: Sequence[Example], lm: str) -> Iterable[Top]:
        searcher = self.searcher(run)
        return (partial(searcher.top, query) for query in queries)


def fixed(hits: Sequence[Example]) -> Top:
    return lambda depth: hits[:depth]


def by_score(hits: Sequence[Sequence[Example]], scores: Iterable[float | None]) -> list[Top]:
    """Each query's hits, re-sorted. The scores follow the hits in order; a hit without one is dropped."""
    remaining, tops = iter(scores), []
    for found in hits:
        scored = {hit: score for hit in found if (score := next(remaining)) is not None}
        tops.append(fixed(sorted(scored, key=lambda hit: -scored[hit])))
    return tops
