"""A result is split by whether the pool holds the gold output's pattern, which shows what an LM adds to a lookup."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from epr_assets.data.outputs import pattern
from epr_assets.evaluation.statistics import interval
from epr_assets.report.results import Result
from epr_assets.runtime.example import Example


@dataclass(frozen=True)
class Figure:
    value: float
    low: float
    high: float
    n: int


class PoolPatterns:
    def __init__(self, pool: Sequence[Example]) -> None:
        self._known = {form for one in pool for form in (one.output, pattern(one.input_text, one.output))}

    def has(self, input_text: str, output: str) -> bool:
        """Tell whether the pool has this output or its pattern."""
        return output in self._known or pattern(input_text, output) in self._known

    def split(self, result: Result) -> tuple[Figure | None, Figure | None]:
        """Give the figures where the pool has the gold output or its pattern, and where it has not."""
        parts: dict[bool, list[tuple[float, str]]] = {True: [], False: []}
        for row in result.verdicts("input", "gold", "score"):
            parts[self.has(row["input"], row["gold"])].append((row["score"], row["input"]))
        return _figure(parts[True]), _figure(parts[False])


def _figure(scored: Sequence[tuple[float, str]]) -> Figure | None:
    if not scored:
        return None
    scores, inputs = zip(*scored, strict=True)
    return Figure(fmean(scores), *interval(scores, inputs), len(scores))
