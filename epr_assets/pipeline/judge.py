"""Measures searchers on the holdout for `promotion`, all with today's prompt settings, first LM and metric."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from statistics import fmean
from typing import Generic, TypeVar

from epr_assets.data.splits import group_of
from epr_assets.evaluation.statistics import interval
from epr_assets.lm.base import count_faults
from epr_assets.pipeline.examples import Examples
from epr_assets.pipeline.prompts import name_too_long
from epr_assets.reads.context import Context, Read
from epr_assets.reads.data import METRIC
from epr_assets.reads.models import FIRST_LM, PACKING, packer_for
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import InputTooLong
from epr_assets.runtime.searcher import Searcher
from epr_assets.store import Summary, Values

Name = TypeVar("Name", bound=str)

JUDGING: list[Read] = [FIRST_LM, METRIC, *PACKING]
"""What a `Judge` reads."""


class Judge(Generic[Name]):
    """A searcher is built, and answers an example, only once its score is asked for."""

    def __init__(
        self, ctx: Context, examples: Examples, searcher: Callable[[Name], Searcher], seen: Sequence[Example]
    ) -> None:
        """`seen` is the champion's pool. Holdout examples that are in it would favour it, and are left out."""
        self._lm, self._metric, self._searcher = ctx[FIRST_LM], ctx[METRIC], searcher
        self._packer = packer_for(ctx, self._lm, examples.pool)
        known = {(example.input, example.context) for example in seen}
        self._holdout = {one.id: one for one in examples.holdout if (one.input, one.context) not in known}
        self.groups = {key: group_of(example) for key, example in self._holdout.items()}
        self._scores: dict[Name, dict[str, float]] = {}
        self._replies: list[str] = []
        self._too_long: dict[str, Example] = {}

    def score(self, name: Name, ids: Sequence[str]) -> dict[str, float]:
        """Return the searcher's score on each example. An input that is too long for the prompt counts as wrong."""
        known = self._scores.setdefault(name, {})
        if new := [self._holdout[key] for key in ids if key not in known]:
            scores = self._answer(self._searcher(name), new)
            self._too_long |= {example.id: example for example in new if example.id not in scores}
            known |= {example.id: scores.get(example.id, 0.0) for example in new}
        return {key: known[key] for key in ids}

    def summary(self, values: Values) -> Summary:
        """Add to the values each searcher's accuracy, the LM's faults, and the inputs that were too long."""
        too_long = name_too_long(list(self._too_long.values()), "promotion")
        summary = Summary(values=values, tables={"holdout": [], "too_long": too_long})
        summary.values |= count_faults(self._replies) if self._replies else {}
        for name, known in self._scores.items():
            scores = list(known.values())
            value, (low, high), n = fmean(scores), interval(scores, [self.groups[key] for key in known]), len(scores)
            summary.values |= {f"holdout_{name}": value, "holdout_n": max(map(len, self._scores.values()))}
            summary.tables["holdout"].append({"contender": name, "value": value, "low": low, "high": high, "n": n})
        return summary

    def _answer(self, searcher: Searcher, examples: Sequence[Example]) -> dict[str, float]:
        packer, template, prompts = self._packer, self._packer.template, {}
        for example in examples:
            query = template.replaying(example)
            with suppress(InputTooLong):
                prompts[example] = packer.for_lm(packer.choose(partial(searcher.top, query), query), query)
        with self._lm.opened() as opened:
            answers = opened.generate(list(prompts.values()), packer.answer_tokens, template.stop, template.tools)
        self._replies += opened.answers
        return {
            example.id: float(self._metric.judge(example.input, example.with_gold().output, template.read(answer)))
            for example, answer in zip(prompts, answers, strict=True)
        }
