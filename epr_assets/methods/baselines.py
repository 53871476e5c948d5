"""These rankers retrieve nothing. They show what an application gets without a retriever."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice

import numpy as np

from epr_assets.lm.named import NamedLM
from epr_assets.methods.method import Ranker, Top, fixed
from epr_assets.runtime.example import Example, sees
from epr_assets.runtime.words import split_words

_SAMPLE = 2000


@dataclass(frozen=True)
class NoExamples(Ranker):
    def rank(self, pool: Sequence[Example], queries: Sequence[Example], lm: NamedLM) -> Iterable[Top]:
        return [fixed([])] * len(queries)


@dataclass(frozen=True)
class FixedSet(Ranker):
    def rank(self, pool: Sequence[Example], queries: Sequence[Example], lm: NamedLM) -> Iterable[Top]:
        @cache
        def set_of(scope: str, depth: int) -> list[Example]:
            # The pool is in hash order, so its head is a random sample.
            return spread(list(islice((example for example in pool if sees(scope, example)), _SAMPLE)), depth)

        return [partial(set_of, query.scope) for query in queries]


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
