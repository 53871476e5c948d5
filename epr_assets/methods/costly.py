"""The paper's rankers that call an LM for each input: brute force, and the oracles, which see the gold output."""

from collections.abc import Iterable, Sequence

from epr_assets.lm.named import NamedLM, Work
from epr_assets.methods.baselines import Bm25, Random
from epr_assets.methods.method import Ranker, Top, fixed
from epr_assets.reads.context import Context, Read
from epr_assets.reads.data import TEMPLATE
from epr_assets.reads.models import INFERENCE_LMS, SCORING_LM
from epr_assets.runtime.example import Example
from epr_assets.runtime.template import Pair


class BruteForce(Ranker):
    """Sorts a random sample by how likely the inference LM finds the query's input after each example's input."""

    reads = (*Random.reads, "retrieval.brute_force_sample", INFERENCE_LMS)

    def rank(self, ctx: Context, pool: Sequence[Example], queries: Sequence[Example], lm: NamedLM) -> Iterable[Top]:
        hits = [draw(ctx.settings.retrieval.brute_force_sample) for draw in Random().rank(ctx, pool, queries, lm)]
        pairs = [_input_pair(hit, query) for query, found in zip(queries, hits, strict=True) for hit in found]
        return _by_score(lm, hits, pairs)

    def estimate_cost(self, ctx: Context, pool: Sequence[Example], queries: int) -> list[Work]:
        count = queries * min(ctx.settings.retrieval.brute_force_sample, len(pool))
        like = [_input_pair(example, example) for example in pool[:200]]
        return [Work(lm, "pairs", count, like, exact=False) for lm in ctx[INFERENCE_LMS]]


class GoldCandidates(Ranker):
    """Gives each query the candidates that it would get as a training query."""

    reads: Sequence[Read] = (*Bm25.reads, "labels.candidates")

    def rank(self, ctx: Context, pool: Sequence[Example], queries: Sequence[Example], lm: NamedLM) -> Iterable[Top]:
        return [fixed(top(ctx.settings.labels.candidates)) for top in Bm25("output").rank(ctx, pool, queries, lm)]


class ScoredGoldCandidates(GoldCandidates):
    """Sorts the gold candidates by the scoring LM's probability of the gold output."""

    reads = (*GoldCandidates.reads, SCORING_LM, TEMPLATE, "labels.score_stop")

    def rank(self, ctx: Context, pool: Sequence[Example], queries: Sequence[Example], lm: NamedLM) -> Iterable[Top]:
        hits = [top(len(pool)) for top in super().rank(ctx, pool, queries, lm)]
        template, stop = ctx[TEMPLATE], ctx.settings.labels.score_stop
        pairs = [template.pair(hit, query, stop) for query, found in zip(queries, hits, strict=True) for hit in found]
        return _by_score(ctx[SCORING_LM], hits, pairs)

    def estimate_cost(self, ctx: Context, pool: Sequence[Example], queries: int) -> list[Work]:
        like = [ctx[TEMPLATE].pair(example, example, True) for example in pool[:200]]
        return [Work(ctx[SCORING_LM], "pairs", queries * ctx.settings.labels.candidates, like, exact=False)]


def _input_pair(hit: Example, query: Example) -> Pair:
    return f"{hit.input_text}\n", "", query.input_text


def _by_score(lm: NamedLM, hits: Sequence[Sequence[Example]], pairs: Sequence[Pair]) -> list[Top]:
    """Sort each query's hits by the scores of their pairs. A hit whose pair is too long for the LM is dropped."""
    with lm.opened() as opened:
        scores = iter(lm.score_what_fits(opened, pairs))
    tops = []
    for found in hits:
        scored = {hit: score for hit in found if (score := next(scores)) is not None}
        tops.append(fixed(sorted(scored, key=lambda hit: -scored[hit])))
    return tops
