"""Methods that start from a random sample of the pool."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from epr_assets.methods.method import Method, Top, by_score
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Work
from epr_assets.serving.example import Example
from epr_assets.serving.ranking import TieBreaker
from epr_assets.serving.template import Pair


def _samples(run: Pipeline, queries: Sequence[Example]) -> list[Top]:
    """Where all scores tie, the rule for ties gives each input a seeded order of its own."""
    pool = run.data.pool
    ties, level = TieBreaker(pool), np.zeros(len(pool))

    def draw(query: Example, depth: int) -> list[Example]:
        return [pool[at] for at in ties.top(f"{run.settings.retrieval.seed} {query.input}", level, depth)]

    return [partial(draw, query) for query in queries]


class Random(Method):
    name = "random"
    description = "a seeded sample of the pool"

    def rank(self, run: Pipeline, queries: Sequence[Example], lm: str) -> Iterable[Top]:
        return _samples(run, queries)

    def reads(self, run: Pipeline) -> dict[str, object]:
        return run.settings.pick("retrieval.seed")


class BruteForce(Method):
    name = "brute_force"
    description = "a random sample, ranked by how likely the inference LM finds the input after each example's input"
    costly = True

    def rank(self, run: Pipeline, queries: Sequence[Example], lm: str) -> Iterable[Top]:
        hits = [draw(run.settings.retrieval.brute_force_sample) for draw in _samples(run, queries)]
        pairs = [_pair(hit, query) for query, found in zip(queries, hits, strict=True) for hit in found]
        with run.models.lm(lm) as scorer:
            return by_score(hits, run.models.score_what_fits(lm, scorer, pairs))

    def reads(self, run: Pipeline) -> dict[str, object]:
        rankers = [run.models.identity(lm) for lm in run.settings.inference_lms]
        return run.settings.pick("retrieval.seed", "retrieval.brute_force_sample") | {"rankers": rankers}

    def work(self, run: Pipeline) -> list[Work]:
        count = len(self.examples(run)) * min(run.settings.retrieval.brute_force_sample, len(run.data.pool))
        like = [_pair(example, example) for example in run.data.pool[:200]]
        return [Work(lm, "pairs", count, like, exact=False) for lm in run.settings.inference_lms]


def _pair(hit: Example, query: Example) -> Pair:
    return f"{hit.input_text}\n", "", query.input_text
