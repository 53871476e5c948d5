"""Says what to use, how sure that is, what it costs, and how to serve it."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from epr_assets.data.splits import FEWEST_GROUPS
from epr_assets.evaluation.statistics import SIGNIFICANCE, Comparison, loss_bounds
from epr_assets.methods.table import METHODS
from epr_assets.report.findings import causes_of, count_causes, fault_warning, partner_of, trades, vote_beside
from epr_assets.report.results import BASELINE, Result, count_of_shots, shots_order

MARGIN = 0.03
"""A method is recommended only if the data rule out that it is this much worse than the best."""
LOWEST_USEFUL = 0.10
_TYPICAL_SAVING = 0.75


class Choice:
    """Chooses among results that share their examples, LM and metric."""

    def __init__(self, results: Sequence[Result]) -> None:
        self.results = sorted(results, key=_cost)
        self.best = _best_of(results)

    @cached_property
    def bounds(self) -> dict[Result, float]:
        """For each result, an upper bound on how far its true accuracy lies below the truly best one's."""
        return dict(zip(self.results, loss_bounds([one.scores for one in self.results], self.best.groups), strict=True))

    @cached_property
    def tied(self) -> list[Result]:
        """The best result and those that are not clearly worse, the cheapest first."""
        return [one for one in self.results if not _test(one, self.best).clearly_worse]

    @cached_property
    def chosen(self) -> Result | None:
        """The cheapest result that is shown to be within the margin, or the best if it clearly beats all others."""
        within = (one for one in self.tied if self.bounds[one] <= MARGIN)
        return next(within, self.best if len(self.tied) == 1 else None)

    @cached_property
    def pick(self) -> Result:
        """The result to use: the chosen one, or in a tie the cheapest that scores within the margin of the highest."""
        return self.chosen or next(one for one in self.tied if round(self.best.value - one.value, 9) < MARGIN)


@dataclass(frozen=True)
class Advice:
    dataset: str
    lm: str
    paragraphs: list[str]
    """The first gives the answer. Code stands between backticks."""
    chosen: Result | None = None
    """The result that the data show to be near the best. None in a tie, and where the results show nothing."""
    tied: Sequence[Result] = ()
    """Where several are not clearly worse than the highest: the one to use, then the others from the cheapest."""
    fewest_shots: Sequence[Result] = ()

    @property
    def pick(self) -> Result | None:
        """The result that the advice says to use."""
        return self.tied[0] if self.tied else self.chosen

    def as_json(self) -> dict[str, Any]:
        return {
            "dataset": self.dataset,
            "lm": self.lm,
            "method": self.chosen.method if self.chosen else None,
            "max_examples": self.chosen.shots if self.chosen else None,
            "tied": [{"method": one.method, "max_examples": one.shots} for one in self.tied],
            "fewest_shots": {one.method: one.shots for one in self.fewest_shots},
            "text": "\n".join(self.paragraphs),
        }


def advise(results: Sequence[Result]) -> Advice | None:
    """Advise on one command's results for one LM. Without two that an application can use, there is no advice."""
    usable = [one for one in results if is_usable(one)]
    if len(usable) < 2:
        return None
    choice = Choice(usable)
    dataset, lm = choice.best.row["dataset"], choice.best.row["lm"]
    if obstacle := _obstacle(choice.best, results):
        return Advice(dataset, lm, [f"For {dataset} with {lm}, nothing can be recommended.", obstacle])
    pick, sweeps = choice.pick, _sweeps(usable)
    paragraphs = (
        [f"For {dataset} with {lm},", _answer(choice)],
        _sureness(choice),
        [*_what_pays([*usable, *(one for one in results if one.method == "random")]), *_fewest_shots(sweeps)],
        [_trade(results)],
        _misses(pick, results),
        [*_tokens(choice), _serving(pick)],
    )
    texts = [" ".join(sentences) for sentences in paragraphs]
    tied = sorted(choice.tied, key=lambda one: one is not pick) if len(choice.tied) > 1 else []
    return Advice(dataset, lm, list(filter(None, texts)), choice.chosen, tied, [sweep.tied[0] for sweep in sweeps])


def is_usable(result: Result) -> bool:
    """Tell whether an application can use the method. A lookup cannot where `calls` takes any text as a reply."""
    if result.kind.looks_up:
        return result.row.get("false_calls") is None
    return result.method in ("zero_shot", "fixed") or (result.method in METHODS and result.kind.servable)


def _sweeps(results: Sequence[Result]) -> list[Choice]:
    """Return a choice among its counts of examples for each method that was run with several, and that works."""
    by_method = defaultdict(list)
    for result in results:
        by_method[result.method].append(result)
    return [Choice(own) for own in by_method.values() if len(own) > 1 and _best_of(own).value >= LOWEST_USEFUL]


def _price(result: Result) -> tuple[bool, float, bool]:
    """No LM is cheapest, then few examples, then examples that a provider can cache. Retrievers all cost the same."""
    looks_up = result.kind.looks_up
    return not looks_up, 0 if looks_up else shots_order(result.shots), result.kind.servable


def _cost(result: Result) -> tuple[tuple[bool, float, bool], float, bool]:
    """Order by price. At one price the higher score comes first, and then a method that needs no training."""
    return _price(result), -result.value, result.kind.trained


def _best_of(results: Sequence[Result]) -> Result:
    return min(results, key=lambda result: (-result.value, _cost(result)))


def _test(one: Result, other: Result) -> Comparison:
    found = one.against(other)
    assert found is not None
    return found


def _obstacle(best: Result, results: Sequence[Result]) -> str:
    """Say why the results can carry no advice, and what to look at."""
    row, groups = best.row, len(set(best.groups.values()))
    if groups < FEWEST_GROUPS:
        why = ", as a conversation or a set of near-copies counts once" if groups < row["n"] else ""
        needs = f"The evaluation needs {FEWEST_GROUPS} independent examples or more"
        return f"{needs}, and has {groups}{why}. {_more(best)}"
    if int(best.about.get("inputs_in_pool", 0)) * 2 > row["n"]:
        return f"Most {row['split']} inputs are in the pool, so the figures flatter. Evaluate on new inputs."
    most_common_share = max(Counter(best.column("gold").values()).values()) / row["n"]
    if row.get("calls_right") is not None and row["calls_right"] < LOWEST_USEFUL:
        failing = f"makes only {row['calls_right']:.1%} of the calls correctly"
    elif best.value < LOWEST_USEFUL:
        failing = f"scores only {best.value:.1%}"
    elif best.value <= most_common_share < 1:
        failing = f"scores {best.value:.1%}, no more than always giving the most common output"
    else:
        return ""
    look = "Read the predictions in the report, and check the metric, the instruction and the LM."
    return " ".join([f"The best, {_name(best)}, {failing}.", *_misses(best, results), look])


def _more(result: Result) -> str:
    split, available = result.row["split"], int(result.about.get("inputs_available", 0))
    if available > result.row["n"]:
        return f"To learn more, raise `evaluation.size`: there are {available:,} {split} examples."
    return f"All {split} examples are in use, so only more rows can tell more."


def _answer(choice: Choice) -> str:
    pick, best = choice.pick, choice.best
    if pick.kind.looks_up:
        saving = "needs no LM"
    elif not pick.shots:
        saving = "sends no examples"
    elif choice.chosen:
        return f"use {_name(pick)}."
    else:
        saving = "costs less"
    if choice.chosen:
        return f"use {_name(pick)}, which {saving}."
    if pick is best:
        why = "it scores highest" + (", and none of the others costs less" if pick is choice.tied[0] else "")
    else:
        why = f"it {saving}, and scores within {MARGIN * 100:g} points of the highest"
    tie = f"it is a tie between {_listed(choice.tied)}. These examples cannot tell which is best."
    return f"{tie} If you must choose now, take {_name(pick)}: {why}."


def _sureness(choice: Choice) -> Iterator[str]:
    """Give the pick's figure, what may be lost by using it, and the same for a cheaper result that was passed over."""
    pick, best, cheapest = choice.pick, choice.best, choice.tied[0]
    row = pick.row
    yield (
        f"It scores {pick.value:.1%} by {row['metric']} on {row['n']:,} {row['split']} examples "
        f"(95% interval {row['low'] * 100:.1f} to {row['high'] * 100:.1f})."
    )
    if len(choice.tied) == 1:
        yield "Every other method is clearly worse."
        return
    if choice.chosen:
        others = _listed([one for one in choice.tied if one is not pick])
        yield f"It ties with {others}, and is at most {_loss(choice, pick)} below the true best."
    else:
        yield f"These examples leave open that it is up to {_loss(choice, pick)} below the true best."
    if pick is not best:
        alternative = "" if choice.chosen else ": use that if accuracy matters more than cost"
        yield f"{_name(best)} scores highest, at {best.value:.1%}{alternative}."
    if _price(cheapest) < _price(pick):
        yield f"{_name(cheapest)} costs less, but scores {cheapest.value:.1%} and may lose {_loss(choice, cheapest)}."
    if not choice.chosen:
        yield _more(best)


def _loss(choice: Choice, result: Result) -> str:
    return f"{choice.bounds[result] * 100:.1f} points"


def _what_pays(results: Sequence[Result]) -> Iterator[str]:
    """Say whether the LM, retrieval and training each pay, by the best result with it against the best without."""
    retrievers = [one for one in results if one.kind.servable]
    trained = [one for one in retrievers if one.kind.trained]
    untrained = [one for one in retrievers if trained and not one.kind.trained and one.shots == _best_of(trained).shots]
    by_lm = [one for one in results if not one.kind.looks_up]
    for what, having, lacking in (
        ("The LM", by_lm, [one for one in results if one.kind.looks_up]),
        ("Retrieval", retrievers, [one for one in by_lm if not one.kind.servable]),
        ("Training", trained, untrained),
    ):
        if having and lacking:
            ours, theirs = _best_of(having), _best_of(lacking)
            test = _test(ours, theirs)
            pays = "is not shown to pay" if test.p >= SIGNIFICANCE else "does not pay" if test.clearly_worse else "pays"
            yield f"{what} {pays}: {_name(ours)} against {_name(theirs)}, {test.figures}."


def _fewest_shots(sweeps: Sequence[Choice]) -> Iterator[str]:
    for sweep in sweeps:
        if (fewest := sweep.tied[0]) is not sweep.best:
            yield f"{_name(fewest)} ties with that method's best count, and is at most {_loss(sweep, fewest)} below it."


def _trade(results: Sequence[Result]) -> str:
    """Say what letting the vote answer saves, where the method whose hits vote answers the rest."""
    if not (vote := next((one for one in results if one.method == "vote"), None)):
        return ""
    certificate, partner = str(vote.about.get("certificate", "")), partner_of(vote, results)
    if not partner or not (found := trades(vote, partner)):
        return certificate
    shown = min(found, key=lambda one: (not one.certified, abs(one.saved - _TYPICAL_SAVING)))
    return (
        f"Skipping the LM where `vote` is {'certified' if shown.certified else 'surest'} saves {shown.saved:.0%} of "
        f"the LM calls, at an error of {shown.error.replace(' ', '% ', 1)}. With {_name(partner)} for the rest, "
        f"the two together score {shown.together}, against {partner.value * 100:.1f} for the LM alone. "
        f"{certificate or 'Set `vote.max_error` to skip it at a certified error.'}"
    )


def _misses(result: Result, results: Sequence[Result]) -> Iterator[str]:
    causes = causes_of(result, vote_beside(result, results)).values()
    for count, what, remedy in count_causes(causes)[:1]:
        misses = f"{count:,} of the {len(causes):,} misses" if len(causes) > 1 else "the one miss"
        yield f"In {misses} of {_name(result)}, {what}. {remedy}"
    by_lm = [one for one in results if is_usable(one) and not one.kind.looks_up]
    if by_lm and (faults := fault_warning(_best_of(by_lm))):
        yield f"For {_name(_best_of(by_lm))}, {faults}"


def _tokens(choice: Choice) -> Iterator[str]:
    pick = choice.pick
    if pick.prompt_tokens:
        others = [one for one in choice.results if one is not pick and (one is choice.best or not one.shots)]
        beside = " and ".join(f"{one.prompt_tokens:,.0f} for {_name(one)}" for one in others if one.prompt_tokens)
        yield f"A request takes about {pick.prompt_tokens:,.0f} prompt tokens{beside and f', against {beside}'}."
    if pick.method == "fixed":
        yield "A provider can cache these examples and bill less for them, as it cannot with retrieved ones."


def _serving(pick: Result) -> str:
    dataset, method = pick.row["dataset"], pick.method
    if method == "zero_shot":
        return "With `zero_shot` there is nothing to serve: send the prompt that the report shows."
    if method == "fixed":
        return "With `fixed` there is nothing to serve: copy the examples from any of its prompts in the report."
    if method == "vote":
        error = pick.conditions.get("vote.max_error")
        settings = f"`vote.max_error = {error}`" if error else "a `vote.max_error`, such as 0.02,"
        then = " `retriever.answer` and `epr serve` then skip the LM wherever the vote is sure enough, and only there."
    elif method == "nearest":
        settings = f'`registry.method = "{BASELINE}"`'
        then = " The answer is then `retriever.select(text, k=1)[0].output`."
    else:
        settings = f'`registry.method = "{method}"` and `prompt.max_examples = {json.dumps(pick.shots)}`'
        then = ""
    return (
        f"To serve `{method}`, have {settings} under `[datasets.{dataset}]` in epr.toml, with any setting that this "
        f"run changed, and run `epr run {dataset}`. Applications load `models:/epr-{dataset}@champion`.{then}"
    )


def _name(result: Result) -> str:
    return f"`{result.method}`" + ("" if result.kind.shots is not None else f" with {count_of_shots(result.shots)}")


def _listed(results: Sequence[Result]) -> str:
    *first, last = map(_name, results)
    return f"{', '.join(first)} and {last}" if first else last
