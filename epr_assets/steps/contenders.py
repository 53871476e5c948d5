"""Each contender for champion is built, and answers the holdout, only once the policy asks for its scores."""

from collections.abc import Callable, Sequence
from statistics import fmean

from epr_assets.evaluation.promotion import Contender
from epr_assets.evaluation.statistics import interval
from epr_assets.lm.base import count_faults
from epr_assets.methods.method import SearchRanker
from epr_assets.report.results import BASELINE
from epr_assets.steps.examples import Examples
from epr_assets.steps.judging import Judge
from epr_assets.steps.prompts import name_too_long
from epr_assets.steps.registration import Assembly
from epr_assets.store import Summary
from epr_assets.tracking.registry import Model


class Contenders:
    def __init__(
        self,
        challenger: Callable[[], Model],
        champion: Model | None,
        examples: Examples,
        assembly: Assembly,
        bm25: SearchRanker,
        judge: Judge,
    ) -> None:
        self._judge, pool = judge, examples.pool
        self._makers: dict[Contender, Callable[[], Model]] = {
            "challenger": challenger,
            "bm25": lambda: assembly.model(BASELINE, bm25.searcher(pool)),
        }
        self._models: dict[Contender, Model] = {}
        self._answered: dict[Contender, dict[str, float]] = {}
        self._replies: list[str] = []
        self._too_long: set[str] = set()
        self._holdout, self.pool_changed = examples.holdout, False
        if champion:
            self._models["champion"] = champion
            self._makers["reindexed"] = lambda: assembly.model(champion.method, champion.searcher.over(pool))
            seen = {example.input for example in champion.searcher.pool}
            self._holdout = [example for example in examples.holdout if example.input not in seen]
            served = (set(champion.searcher.pool), set(champion.set_aside))
            self.pool_changed = served != (set(pool), set(assembly.set_aside.rows))
        self.inputs = {example.id: example.input_text for example in self._holdout}

    def model(self, contender: Contender) -> Model:
        if contender not in self._models:
            self._models[contender] = self._makers[contender]()
        return self._models[contender]

    def score(self, contender: Contender, ids: Sequence[str]) -> dict[str, float]:
        """An input that is too long for the contender's prompt counts as wrong."""
        known = self._answered.setdefault(contender, {})
        if new := set(ids) - known.keys():
            asked = [one for one in self._holdout if one.id in new]
            scores = self._judge.scores(self.model(contender), asked, self._replies)
            known |= dict.fromkeys(new, 0.0) | scores
            self._too_long |= new - scores.keys()
        return {key: known[key] for key in ids}

    def summary(self) -> Summary:
        """Give the figure of each contender that has answered, and name the inputs that were too long for any."""
        too_long = [one for one in self._holdout if one.id in self._too_long]
        summary = Summary(tables={"holdout": [], "too_long": name_too_long(too_long, "promotion")})
        summary.values |= count_faults(self._replies) if self._replies else {}
        for contender, known in self._answered.items():
            scores, inputs = list(known.values()), [self.inputs[key] for key in known]
            value, (low, high), n = fmean(scores), interval(scores, inputs), len(scores)
            summary.values |= {f"holdout_{contender}": value, "holdout_n": max(map(len, self._answered.values()))}
            summary.tables["holdout"].append({"contender": contender, "value": value, "low": low, "high": high, "n": n})
        return summary
