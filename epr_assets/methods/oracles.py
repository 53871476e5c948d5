"""Upper bounds that retrieve with the gold output, which no application has."""

from collections.abc import Iterable, Sequence
from functools import partial

from epr_assets.errors import EprError
from epr_assets.methods.method import Method, Top, by_score, fixed
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Work
from epr_assets.serving.example import Example
from epr_assets.steps.lm_scores import scoring_reads


class Bm25Oracle(Method):
    name = "bm25_oracle"
    description = "BM25 of the outputs, queried with the gold output"
    oracle = True

    def rank(self, run: Pipeline, queries: Sequence[Example], lm: str) -> Iterable[Top]:
        from epr_assets.serving.lexical import LexicalSearcher

        searcher = LexicalSearcher(run.data.pool, run.settings.retrieval.lowercase, "output")
        return (partial(searcher.top, query) for query in queries)

    def reads(self, run: Pipeline) -> dict[str, object]:
        if not all(example.output for example in self.examples(run)):
            raise EprError(f"{self.name} needs gold outputs, and this split has none. Use evaluation.split=dev.")
        return run.settings.pick("retrieval.lowercase")


class _CandidateOracle(Bm25Oracle):
    costly = True

    def candidates(self, run: Pipeline, queries: Sequence[Example], lm: str) -> list[Sequence[Example]]:
        return [top(run.settings.labels.candidates) for top in super().rank(run, queries, lm)]

    def reads(self, run: Pipeline) -> dict[str, object]:
        return super().reads(run) | run.settings.pick("labels.candidates")


class LmOracle(_CandidateOracle):
    name = "lm_oracle"
    description = "the hits of bm25_oracle, re-sorted by the scoring LM with the gold output"

    def rank(self, run: Pipeline, queries: Sequence[Example], lm: str) -> Iterable[Top]:
        hits, name, stop = self.candidates(run, queries, lm), run.settings.lm.scoring, run.settings.labels.score_stop
        pairs = [
            run.template.pair(hit, query, stop) for query, found in zip(queries, hits, strict=True) for hit in found
        ]
        with run.models.lm(name) as scorer:
            return by_score(hits, run.models.score_what_fits(name, scorer, pairs))

    def reads(self, run: Pipeline) -> dict[str, object]:
        return super().reads(run) | scoring_reads(run)

    def work(self, run: Pipeline) -> list[Work]:
        like = [run.template.pair(example, example, True) for example in run.data.pool[:200]]
        count = len(self.examples(run)) * run.settings.labels.candidates
        return [Work(run.settings.lm.scoring, "pairs", count, like, exact=False)]


class AnyCorrectOracle(_CandidateOracle):
    name = "any_correct_oracle"
    description = "each hit of bm25_oracle alone; right if any one of them gives the right answer"
    each_hit_alone = True

    def rank(self, run: Pipeline, queries: Sequence[Example], lm: str) -> Iterable[Top]:
        return map(fixed, self.candidates(run, queries, lm))
