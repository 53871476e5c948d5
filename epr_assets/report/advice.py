"""Says what to use, how sure that is, what it costs, and how to serve it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from epr_assets.evaluation.statistics import SIGNIFICANCE, Comparison, loss_bounds
from epr_assets.methods.table import METHODS
from epr_assets.report.findings import causes_of, count_causes, fault_warning, partner_of, trades, vote_beside
from epr_assets.report.results import BASELINE, Result, count_of_shots, shots_order

MARGIN = 0.03
"""A method is recommended only if the data rule out that it is this much worse than the best."""
FEWEST_GROUPS = 20
LOWEST_USEFUL = 0.10


class Choice:
    """Chooses among results that share their examples, LM and metric."""

    def __init__(self, results: Sequence[Result]) -> None:
        self.results = sorted(results, key=_cost)
        self.best = _best_of(results)

    @cached_property
    def bounds(self) -> dict[Result, float]:
        """How far each result may lie below the truly best one."""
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


@dataclass(frozen=True)
class Advice:
    results: Sequence[Result]
    paragraphs: list[str]
    """The first gives the answer. Code stands between backticks."""
    chosen: Result | None = None
    """None in a tie, and where the results show nothing."""
    tied: Sequence[Result] = ()
    fewest_shots: Sequence[Result] = ()

    def as_json(self) -> dict[str, Any]:
        return {
            **{name: self.results[0].row[name] for name in ("dataset", "lm")},
            **{name: self.chosen and self.chosen.row[name] for name in ("method", "max_examples")},
            "tied": [{"method": one.method, "max_examples": one.shots} for one in self.tied],
            "fewest_shots": {one.method: one.shots for one in self.fewest_shots},
            "text": "\n".join(self.paragraphs),
        }


def advise(results: Sequence[Result]) -> Advice | None:
    """Advise on one command's results for one LM. Without two that an application can use, there is no advice."""
    if len(usable := list(filter(is_usable, results))) < 2:
        return None
    choice = Choice(usable)
    opening = f"For {choice.best.row['dataset']} with {choice.best.row['lm']}, "
    if obstacle := _obstacle(choice.best, results):
        return Advice(results, [f"{opening}nothing can be recommended.", obstacle])
    pick = choice.chosen or choice.tied[0]
    sweeps = ([one for one in usable if one.method == name] for name in dict.fromkeys(one.method for one in usable))
    counts = [own for own in (Choice(one) for one in sweeps if len(one) > 1) if own.best.row["value"] >= LOWEST_USEFUL]
    parts = (
        [opening + _answer(choice)],
        _sureness(choice, pick),
        _lessons(usable + [one for one in results if one.method == "random"], counts),
        [_trade(results)],
        _misses(pick, results),
        [*_tokens(pick, choice), _serving(pick)],
    )
    paragraphs = list(filter(None, map(" ".join, parts)))
    tied = choice.tied if len(choice.tied) > 1 else []
    return Advice(results, paragraphs, choice.chosen, tied, [own.tied[0] for own in counts])


def is_usable(result: Result) -> bool:
    """An application can use a baseline or a served method. A lookup writes no reply, though `calls` takes any text."""
    if result.kind.looks_up:
        return result.row.get("false_calls") is None
    return result.method in ("zero_shot", "fixed") or (result.method in METHODS and result.kind.servable)


def _cost(result: Result) -> tuple[bool, float, bool, float, bool]:
    """No LM is cheapest, then few examples, then examples that a provider can cache. Retrievers all cost the same."""
    kind, shots = result.kind, 0 if result.kind.looks_up else shots_order(result.shots)
    return not kind.looks_up, shots, kind.servable, -result.row["value"], kind.trained


def _best_of(results: Sequence[Result]) -> Result:
    return min(results, key=lambda result: (-result.row["value"], _cost(result)))


def _test(one: Result, other: Result) -> Comparison:
    found = one.against(other)
    assert found is not None
    return found


def _obstacle(best: Result, results: Sequence[Result]) -> str:
    """Say why the results can carry no advice, and what to look at."""
    row, groups = best.row, len(set(best.groups.values()))
    if groups < FEWEST_GROUPS:
        return f"The evaluation needs {FEWEST_GROUPS} independent examples or more, and has {groups}. {_more(best)}"
    if int(best.about.get("inputs_in_pool", 0)) * 2 > row["n"]:
        return f"Most {row['split']} inputs are in the pool, so the figures flatter. Evaluate on new inputs."
    if row.get("calls_right") is not None and row["calls_right"] < LOWEST_USEFUL:
        failing = f"makes only {row['calls_right']:.1%} of the calls correctly"
    elif row["value"] < LOWEST_USEFUL:
        failing = f"scores only {row['value']:.1%}"
    elif row["value"] <= max(Counter(best.column("gold").values()).values()) / row["n"] < 1:
        failing = f"scores {row['value']:.1%}, no more than always giving the most common output"
    else:
        return ""
    look = "Read the predictions in the report, and check the metric, the instruction and the LM."
    return " ".join([f"The best, {_name(best)}, {failing}.", *_misses(best, results), look])


def _more(result: Result) -> str:
    split, available = result.row["split"], int(result.about.get("inputs_available", 0))
    if available > result.row["n"]:
        return f"Raise `evaluation.size`: there are {available:,} {split} examples."
    return f"All {split} examples are in use, so only more rows can tell more."


def _answer(choice: Choice) -> str:
    if not (chosen := choice.chosen):
        return f"it is a tie between {_listed(choice.tied)}."
    what = ", which needs no LM" if chosen.kind.looks_up else "" if chosen.shots else ", which sends no examples"
    return f"use {_name(chosen)}{what}."


def _sureness(choice: Choice, pick: Result) -> Iterator[str]:
    row, best = pick.row, choice.best
    loss = f"more than {choice.bounds[pick] * 100:.1f} points below the true best"
    subject = "It" if choice.chosen else f"None of them costs less than {_name(pick)}, which"
    yield (
        f"{subject} scores {row['value']:.1%} by {row['metric']} on {row['n']:,} {row['split']} examples "
        f"(95% interval {row['low'] * 100:.1f} to {row['high'] * 100:.1f})."
    )
    if len(choice.tied) == 1:
        yield "Every other method is clearly worse."
        return
    if pick is not best:
        yield f"{_name(best)} scores highest, at {best.row['value']:.1%}."
    if choice.chosen:
        others = _listed([one for one in choice.tied if one is not pick])
        yield f"{_name(pick)} ties with {others}, and the data rule out that it is {loss}."
    else:
        yield f"The data rule out only that {_name(pick)} is {loss}. {_more(best)}"


def _lessons(results: Sequence[Result], counts: Sequence[Choice]) -> Iterator[str]:
    """Say whether the LM, retrieval and training each pay, and how few shots will do."""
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
            test = _test(one := _best_of(having), other := _best_of(lacking))
            pays = "is not shown to pay" if test.p >= SIGNIFICANCE else "does not pay" if test.clearly_worse else "pays"
            yield f"{what} {pays}: {_name(one)} against {_name(other)}, {test.figures}."
    for own in counts:
        if (fewest := own.tied[0]) is not own.best:
            bound = f"{own.bounds[fewest] * 100:.1f} points"
            yield f"{_name(fewest)} ties with that method's best count, and is at most {bound} below it."


def _trade(results: Sequence[Result]) -> str:
    """Say what letting the vote answer saves, where the method whose hits vote answers the rest."""
    vote = next((one for one in results if one.method == "vote"), None)
    certificate = str(vote.about.get("certificate", "")) if vote else ""
    if not (vote and (partner := partner_of(vote, results)) and (found := trades(vote, partner))):
        return certificate
    shown = next((one for one in found if one.certified), min(found, key=lambda one: abs(one.saved - 0.75)))
    return (
        f"Skipping the LM where `vote` is {'certified' if shown.certified else 'surest'} saves {shown.saved:.0%} of "
        f"the LM calls, at an error of {shown.error.replace(' ', '% ', 1)}. With {_name(partner)} for the rest, "
        f"the two together score {shown.together}, against {partner.row['value'] * 100:.1f} for it alone. "
        f"{certificate or 'Set `vote.max_error` to skip it at a certified error.'}"
    )


def _misses(result: Result, results: Sequence[Result]) -> Iterator[str]:
    causes = causes_of(result, vote_beside(result, results)).values()
    for count, what, remedy in count_causes(causes)[:1]:
        yield f"In {count:,} of the {len(causes):,} misses of {_name(result)}, {what}. {remedy}"
    by_lm = [one for one in results if is_usable(one) and not one.kind.looks_up]
    if by_lm and (faults := fault_warning(top := _best_of(by_lm))):
        yield f"With {_name(top)}, {faults}"


def _tokens(pick: Result, choice: Choice) -> Iterator[str]:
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
    count, then = '"all"' if pick.shots == "all" else pick.shots, ""
    settings = f'`registry.method = "{method}"` and `prompt.max_examples = {count}`'
    if method == "vote":
        settings = "a `vote.max_error`, such as 0.02,"
        then = " `retriever.answer` and `epr serve` then answer with no LM wherever the vote is sure enough."
    elif method == "nearest":
        settings = f'`registry.method = "{BASELINE}"`'
        then = " The answer is then `retriever.select(text, k=1)[0].output`."
    return (
        f"To serve `{method}`, have {settings} under `[datasets.{dataset}]` in epr.toml, with any setting that this "
        f"run changed, and run `epr run {dataset}`. Applications load `models:/epr-{dataset}@champion`.{then}"
    )


def _name(result: Result) -> str:
    return f"`{result.method}`" + ("" if result.kind.shots is not None else f" with {count_of_shots(result.shots)}")


def _listed(results: Sequence[Result]) -> str:
    *first, last = map(_name, results)
    return f"{', '.join(first)} and {last}" if first else last
