"""These rankers start from a random sample of the pool."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from epr_assets.lm.named import NamedLM, Work
from epr_assets.lm.roles import InferenceLMs
from epr_assets.methods.method import Ranker, Top, by_score
from epr_assets.runtime.example import Example
from epr_assets.runtime.searcher import TieBreaker
from epr_assets.runtime.template import Pair
from epr_assets.settings import Settings


class SeedSettings(Settings):
    section = "retrieval"

    seed: NonNegativeInt = 0
    """Seeds the samples of `random` and `brute_force`."""


class BruteForceSettings(Settings):
    section = "retrieval"

    brute_force_sample: PositiveInt = 200
    """Random examples that `brute_force` ranks for each input."""


@dataclass(frozen=True)
class Random(Ranker):
    settings: SeedSettings

    def rank(self, pool: Sequence[Example], queries: Sequence[Example], lm: NamedLM) -> Iterable[Top]:
        """Where all scores tie, the rule for ties gives each input a seeded order of its own."""
        ties, level = TieBreaker(pool), np.zeros(len(pool))

        def draw(query: Example, depth: int) -> list[Example]:
            drawn = ties.top_in_scope(f"{self.settings.seed} {query.input}", level, depth, query.scope)
            return [pool[at] for at in drawn]

        return [partial(draw, query) for query in queries]


@dataclass(frozen=True)
class BruteForce(Ranker):
    random: Random
    settings: BruteForceSettings
    inference: InferenceLMs

    def rank(self, pool: Sequence[Example], queries: Sequence[Example], lm: NamedLM) -> Iterable[Top]:
        hits = [draw(self.settings.brute_force_sample) for draw in self.random.rank(pool, queries, lm)]
        pairs = [_pair(hit, query) for query, found in zip(queries, hits, strict=True) for hit in found]
        with lm.opened() as opened:
            return by_score(hits, lm.score_what_fits(opened, pairs))

    def work(self, pool: Sequence[Example], queries: int) -> list[Work]:
        count = queries * min(self.settings.brute_force_sample, len(pool))
        like = [_pair(example, example) for example in pool[:200]]
        return [Work(lm, "pairs", count, like, exact=False) for lm in self.inference.lms]


def _pair(hit: Example, query: Example) -> Pair:
    return f"{hit.input_text}\n", "", query.input_text
