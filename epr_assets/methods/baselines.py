"""The rankers that need neither training nor an LM: no examples, a fixed set, a random sample, and BM25."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from itertools import islice
from typing import Literal

import numpy as np

from epr_assets.lm.named import NamedLM
from epr_assets.methods.method import Ranker, SearchRanker, Top, fixed
from epr_assets.reads.context import Context
from epr_assets.runtime.bm25 import LexicalSearcher
from epr_assets.runtime.example import Example, sees
from epr_assets.runtime.searcher import Searcher, TieBreaker
from epr_assets.runtime.words import split_words

_SAMPLE = 2000


class NoExamples(Ranker):
    def rank(self, ctx: Context, pool: Sequence[Example], queries: Sequence[Example], lm: NamedLM) -> Iterable[Top]:
        return [fixed([])] * len(queries)


class FixedSet(Ranker):
    def rank(self, ctx: Context, pool: Sequence[Example], queries: Sequence[Example], lm: NamedLM) -> Iterable[Top]:
        @cache
        def set_of(scope: str, depth: int) -> list[Example]:
            # The pool is in hash order, so its head is a random sample.
            return spread(list(islice((example for example in pool if sees(scope, example)), _SAMPLE)), depth)

        return [partial(set_of, query.scope) for query in queries]


class Random(Ranker):
    reads = ("retrieval.seed",)

    def rank(self, ctx: Context, pool: Sequence[Example], queries: Sequence[Example], lm: NamedLM) -> Iterable[Top]:
        """Where all scores tie, the rule for ties gives each input a seeded order of its own."""
        ties, level, seed = TieBreaker(pool), np.zeros(len(pool)), ctx.settings.retrieval.seed

        def draw(query: Example, depth: int) -> list[Example]:
            return [pool[at] for at in ties.top_in_scope(f"{seed} {query.input}", level, depth, query.scope)]

        return [partial(draw, query) for query in queries]


class Bm25(SearchRanker):
    """Searches the inputs by BM25, or, for an oracle, the outputs."""

    reads = ("retrieval.lowercase", "retrieval.positive_weights")

    def __init__(self, field: Literal["input_text", "output"] = "input_text") -> None:
        self._field = field

    def searcher(self, ctx: Context, pool: Sequence[Example]) -> Searcher:
        settings = ctx.settings.retrieval
        return LexicalSearcher(pool, settings.lowercase, settings.positive_weights, self._field)


def spread(examples: Sequence[Example], count: int) -> list[Example]:
    """Choose, one at a time, the example that most raises how near all others are to a chosen one.

    Nearness is the cosine of the outputs' words, with a little of the inputs', so the set shows the common kinds of
    output once each. A smaller set is the start of a larger one.
    """
    if not examples:
        return []
    near = _cosines([one.output for one in examples]) + 0.25 * _cosines([one.input_text for one in examples])
    nearest, chosen = np.zeros(len(examples)), list[int]()
    while len(chosen) < min(count, len(examples)):
        covered = np.maximum(near, nearest).sum(axis=1)
        covered[chosen] = -np.inf
        chosen.append(int(covered.argmax()))
        nearest = np.maximum(nearest, near[chosen[-1]])
    return [examples[at] for at in chosen]


def _cosines(texts: Sequence[str]) -> np.ndarray:
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectors = TfidfVectorizer(analyzer=lambda text: split_words(text.lower()) or [""], binary=True).fit_transform(texts)
    return np.asarray((vectors @ vectors.T).toarray())
