"""The promotion policy is a pure function of each contender's scores on the holdout."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from epr_assets.evaluation.statistics import Comparison, compare

Contender = Literal["challenger", "champion", "reindexed", "bm25"]
"""The challenger is the new version. `reindexed` is the champion's way of searching, over today's pool."""

Standing = Literal["earned", "provisional", "fallback"]
"""A champion won its place, or came first as an experiment, or is BM25 in place of a method that did worse."""

CONFIDENCE = 0.9
FIRST_LOOK, SMALLEST_LOOK = 50, 25
"""A winner that is surely ahead of BM25 on this many examples, or on half of a small holdout, is spared the rest."""


@dataclass(frozen=True)
class Contest:
    score: Callable[[Contender, Sequence[str]], Mapping[str, float]]
    """This gives a contender's scores on some examples. Answers are costly, so only those that matter are asked for."""
    inputs: Mapping[str, str]
    """This holds the input of each holdout example that the champion has not seen."""
    margin: float
    champion: Standing | None
    pool_changed: bool = False
    named: bool = False
    """The user chose the challenger's method, so BM25 is not served in its place."""
    challenger_is_bm25: bool = False

    def scores(self, contender: Contender, count: int | None = None) -> Mapping[str, float]:
        """The holdout is in hash order, so its first `count` examples are a random sample."""
        return self.score(contender, list(self.inputs)[:count])

    def compare(self, one: Contender, other: Contender, count: int | None = None) -> Comparison:
        found = compare(self.scores(one, count), self.scores(other, count), self.inputs)
        assert found is not None
        return found


@dataclass(frozen=True)
class Decision:
    winner: Contender
    reason: str
    warning: str = ""


def decide(contest: Contest) -> Decision:
    """Choose between the champion and those who challenge it, and then hold the winner against BM25."""
    decision = _against_champion(contest)
    if not contest.inputs or contest.challenger_is_bm25:
        return decision
    look = min(FIRST_LOOK, len(contest.inputs) // 2)
    if look >= SMALLEST_LOOK and _is_ahead(contest.compare(decision.winner, "bm25", look)):
        return decision
    baseline = contest.compare(decision.winner, "bm25")
    if not baseline.clearly_worse:
        return decision
    figures = f"clearly worse than bm25 on the holdout ({baseline.figures}, n = {baseline.n})"
    if contest.named:
        warning = f"The champion is {figures}. It is served because registry.method is set; unset that to serve bm25."
        return Decision(decision.winner, decision.reason, warning)
    loser = "the new version" if decision.winner == "challenger" else "the earlier champion"
    return Decision("bm25", f"{loser} was {figures}, so bm25 is served in its place")


def is_within_margin(comparison: Comparison, margin: float) -> bool:
    """Tell whether the paired results rule out, with 90% confidence, a loss of more than the margin."""
    return bool(comparison.difference - NormalDist().inv_cdf(CONFIDENCE) * comparison.variance**0.5 >= -margin)


def _is_ahead(comparison: Comparison) -> bool:
    return comparison.difference > 0 and is_within_margin(comparison, 0)


def _against_champion(contest: Contest) -> Decision:
    if contest.champion is None:
        return Decision("challenger", "there was no champion")
    if contest.champion == "fallback" and contest.named:
        return Decision("challenger", "registry.method names its method, and bm25 was only standing in")
    provisional = contest.champion == "provisional"
    if provisional and not (contest.inputs and contest.compare("challenger", "champion").clearly_worse):
        return Decision("challenger", "the earlier champion came from an experiment, and was not clearly better")
    if not contest.inputs:
        return Decision("champion", "there was no holdout that is new to the champion")
    new = contest.compare("challenger", "champion")
    figures = f"{new.figures}, n = {new.n}"
    margin = f"a loss of more than {contest.margin * 100:g} points on the holdout"
    if contest.scores("challenger") == contest.scores("champion"):
        return Decision("challenger", f"the new version scored as the champion did on all {new.n} holdout examples")
    if is_within_margin(new, contest.margin):
        return Decision("challenger", f"the new version ruled out {margin} ({figures})")
    lost = f"the new version could not rule out {margin} ({figures})"
    if contest.pool_changed and is_within_margin(again := contest.compare("reindexed", "champion"), contest.margin):
        return Decision("reindexed", f"{lost}, but the earlier champion over today's pool did ({again.figures})")
    return Decision("champion", lost)
