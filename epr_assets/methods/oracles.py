"""These upper bounds start from the examples whose outputs are most like the gold one, which no application has."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from epr_assets.data.template import ChosenTemplate
from epr_assets.labelling.settings import CandidateCount, ScoreSettings
from epr_assets.lm.named import NamedLM, Work
from epr_assets.lm.roles import ScoringLM
from epr_assets.methods.bm25 import OutputBm25
from epr_assets.methods.method import Ranker, Top, by_score, fixed
from epr_assets.runtime.example import Example


@dataclass(frozen=True)
class GoldCandidates(Ranker):
    """Each query gets the candidates that it would get as a training query."""

    bm25: OutputBm25
    count: CandidateCount

    def rank(self, pool: Sequence[Example], queries: Sequence[Example], lm: NamedLM) -> Iterable[Top]:
        return [fixed(top(self.count.candidates)) for top in self.bm25.rank(pool, queries, lm)]


@dataclass(frozen=True)
class ScoredGoldCandidates(GoldCandidates):
    scoring: ScoringLM
    chosen: ChosenTemplate
    settings: ScoreSettings

    def rank(self, pool: Sequence[Example], queries: Sequence[Example], lm: NamedLM) -> Iterable[Top]:
        hits = [top(len(pool)) for top in super().rank(pool, queries, lm)]
        template, stop = self.chosen.template, self.settings.score_stop
        pairs = [template.pair(hit, query, stop) for query, found in zip(queries, hits, strict=True) for hit in found]
        with self.scoring.lm.opened() as opened:
            return by_score(hits, self.scoring.lm.score_what_fits(opened, pairs))

    def work(self, pool: Sequence[Example], queries: int) -> list[Work]:
        like = [self.chosen.template.pair(example, example, True) for example in pool[:200]]
        return [Work(self.scoring.lm, "pairs", queries * self.count.candidates, like, exact=False)]
