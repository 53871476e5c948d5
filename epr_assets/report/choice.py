"""Which way of prompting to use is a pure function of the results. `advice.py` puts the choice into words."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from epr_assets.evaluation.statistics import Comparison
from epr_assets.methods.table import METHODS
from epr_assets.report.results import Result, Shots, shots_order

MOST_LOSS = 0.10
"""A cheaper way is chosen over the best only if the 95% interval of their difference rules out a larger loss."""


@dataclass
class Choice:
    """The results share their examples, LM and metric, and there is one for each method and count."""

    results: Sequence[Result]
    _tests: dict[tuple[int, int], Comparison] = field(default_factory=dict)

    @property
    def usable(self) -> list[Result]:
        """These are the results that an application can have, from the cheapest to the dearest."""
        return sorted((result for result in self.results if is_usable(result.method)), key=_cost)

    @property
    def best(self) -> Result:
        return best_of(self.usable)

    @property
    def chosen(self) -> Result:
        """This is the cheapest result that is shown to be about as good as the best."""
        best = self.best
        return next(one for one in self.usable if one is best or self.is_as_good(one, best))

    @property
    def undecided(self) -> list[Result]:
        """These are cheaper than the chosen one and not clearly worse than the best, but may lose much."""
        cheaper = (one for one in self.usable if _cost(one)[:3] < _cost(self.chosen)[:3])
        return [one for one in cheaper if not self.test(one, self.best).clearly_worse]

    @property
    def fewest_shots(self) -> dict[str, Shots]:
        """For each method with several counts, this is the lowest that is not clearly worse than its best."""
        return {
            method: next(one.shots for one in own if not self.test(one, best_of(own)).clearly_worse)
            for method in dict.fromkeys(result.method for result in self.results)
            if len(own := self.of(method)) > 1
        }

    def of(self, method: str) -> list[Result]:
        return [result for result in self.usable if result.method == method]

    def is_as_good(self, one: Result, other: Result) -> bool:
        test = self.test(one, other)
        return not test.clearly_worse and test.low >= -MOST_LOSS

    def test(self, one: Result, other: Result) -> Comparison:
        if (pair := (id(one), id(other))) not in self._tests:
            found = one.against(other)
            assert found is not None
            self._tests[pair] = found
        return self._tests[pair]


def is_usable(method: str) -> bool:
    """An application can have a baseline or a method that is served: no oracle, and no method that only measures."""
    return method in ("zero_shot", "fixed", "nearest") or (method in METHODS and METHODS[method].servable)


def best_of(results: Sequence[Result]) -> Result:
    """Give the result with the highest figure, and of equal ones the cheapest."""
    return min(results, key=lambda result: (-result.row["value"], _cost(result)))


def _cost(result: Result) -> tuple[bool, float, bool, float, bool]:
    """No LM is cheapest, then few examples, then examples that a provider can cache. Retrievers all cost the same."""
    method = METHODS[result.method]
    return not method.looks_up, shots_order(result.shots), method.servable, -result.row["value"], method.trained
