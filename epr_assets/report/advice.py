"""This says in plain words what to use, how sure that is, what it costs, and how to serve it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from epr_assets.evaluation.statistics import SIGNIFICANCE
from epr_assets.methods.table import METHODS
from epr_assets.report.choice import MOST_LOSS, Choice, best_of
from epr_assets.report.results import BASELINE, Result, Shots, count_of_shots


@dataclass(frozen=True)
class Advice:
    chosen: Result | None
    """There is none where nothing was compared, or where no answer was right."""
    fewest_shots: dict[str, Shots]
    paragraphs: list[str]
    """The first gives the answer. Code stands between backticks."""
    about: dict[str, Any]

    def as_json(self) -> dict[str, Any]:
        chosen = {name: self.chosen and self.chosen.row[name] for name in ("method", "max_examples")}
        return self.about | chosen | {"fewest_shots": self.fewest_shots, "text": "\n".join(self.paragraphs)}


def advise(results: Sequence[Result]) -> Advice | None:
    """The results share their examples, LM and metric. Without two that an application can have, there is no choice."""
    choice = Choice(results)
    if len(choice.usable) < 2:
        return None
    row = choice.best.row
    about = {name: row[name] for name in ("dataset", "lm")}
    opening = f"For {row['dataset']} with {row['lm']}, "
    if not row["value"]:
        nothing = (
            f"{opening}nothing can be recommended: every method scores 0 on {row['n']:,} {row['split']} examples. "
            "Read the predictions in the report, and check the metric, the instruction and the LM."
        )
        return Advice(None, {}, [nothing], about)
    parts = (_answer(choice, opening), _sureness(choice), _lessons(choice), _cost(choice), _serving(choice.chosen))
    return Advice(choice.chosen, choice.fewest_shots, list(filter(None, map(" ".join, parts))), about)


def _answer(choice: Choice, opening: str) -> Iterator[str]:
    chosen, row = choice.chosen, choice.chosen.row
    what = {"zero_shot": ", which sends no examples", "nearest": ", a lookup that needs no LM"}.get(chosen.method, "")
    yield f"{opening}use {_name(chosen)}{what}."
    yield (
        f"It scores {row['value']:.1%} by {row['metric']} on {row['n']:,} {row['split']} examples "
        f"(95% interval {row['low'] * 100:.1f} to {row['high'] * 100:.1f})."
    )


def _sureness(choice: Choice) -> Iterator[str]:
    chosen, best = choice.chosen, choice.best
    if chosen is not best:
        yield (
            f"{_name(best)} scores highest, at {best.row['value']:.1%}, but costs more, and {_name(chosen)} is not "
            f"clearly worse ({choice.test(chosen, best).figures})."
        )
    elif not choice.undecided:
        cheaper = "" if chosen is choice.usable[0] else ", and every cheaper way is clearly worse"
        yield f"Nothing scores higher{cheaper}."
    if undecided := choice.undecided:
        yield (
            f"{best.row['n']:,} examples are too few to tell whether {_name(undecided[0])} would do: it is not clearly "
            f"worse than the best, but may lose more than {MOST_LOSS * 100:.0f} points "
            f"({choice.test(undecided[0], best).figures}). Raise `evaluation.size`, or add examples."
        )


def _lessons(choice: Choice) -> Iterator[str]:
    """Say whether the LM, the examples, retrieval and training each pay, and how few shots will do."""
    by_lm = [one for one in choice.usable if not METHODS[one.method].looks_up]
    for lookup in choice.of("nearest") if by_lm else ():
        test = choice.test(lookup, best_of(by_lm))
        if test.difference >= 0 or choice.is_as_good(lookup, best_of(by_lm)):
            how = "better than" if test.difference > 0 and test.p < SIGNIFICANCE else "as good as"
            yield f"With no LM, `nearest` is {how} the LM at its best ({test.figures})."
    retrievers = [one for one in by_lm if METHODS[one.method].servable]
    if retrievers:
        top = best_of(retrievers)
        plain = [one for one in choice.results if one.method in ("zero_shot", "fixed", "random")]
        if plain and not choice.test(best_of(plain), top).clearly_worse:
            yield f"Retrieval is not shown to pay: {_against(choice, best_of(plain), top)}."
    if trained := [one for one in retrievers if METHODS[one.method].trained]:
        top = choice.chosen if choice.chosen in trained else best_of(trained)
        for baseline in (one for one in choice.of(BASELINE) if one.shots == top.shots):
            test = choice.test(top, baseline)
            pays = "is not shown to pay" if test.p >= SIGNIFICANCE else "does not pay" if test.clearly_worse else "pays"
            yield f"Training {pays}: {_against(choice, baseline, top)}."
    if fewest := choice.fewest_shots:
        named = ", ".join(f"{shots} for `{method}`" for method, shots in fewest.items())
        yield f"The fewest shots that are not clearly worse than a method's best are {named}."


def _cost(choice: Choice) -> Iterator[str]:
    chosen, best = choice.chosen, choice.best
    if METHODS[chosen.method].looks_up:
        yield "It costs no tokens."
    elif chosen.prompt_tokens is not None:
        others = [one for one in [best, *choice.of("zero_shot")] if one is not chosen and one.prompt_tokens]
        beside = " and ".join(f"{one.prompt_tokens:,.0f} for {_name(one)}" for one in others)
        yield f"A request takes about {chosen.prompt_tokens:,.0f} prompt tokens{beside and f', against {beside}'}."
    if any(one.shots and not METHODS[one.method].looks_up for one in (chosen, best)):
        yield (
            "A provider can cache a fixed prefix, such as the instruction, the tools and the examples of `fixed`, and "
            "bill less for it. It cannot cache retrieved examples, which change with each input."
        )


def _serving(chosen: Result) -> Iterator[str]:
    dataset, method = chosen.row["dataset"], chosen.method
    if method == "zero_shot":
        yield "There is nothing to serve: send the instruction, any tools, and the input."
    elif method == "fixed":
        yield "There is nothing to serve: copy the examples from any prompt of `fixed` in the report into your own."
    else:
        looks_up, count = METHODS[method].looks_up, '"all"' if chosen.shots == "all" else chosen.shots
        settings = f'`registry.method = "{BASELINE if looks_up else method}"`'
        settings += "" if looks_up else f" and `prompt.max_examples = {count}`"
        yield (
            f"To serve it, have {settings} under `[datasets.{dataset}]` in epr.toml, with any setting that this run "
            f"changed. `epr run {dataset}` registers that and judges it against the champion, which applications load "
            f"from `models:/epr-{dataset}@champion`."
        )
        if looks_up:
            yield "The answer is then `retriever.select(text, k=1)[0].output`."


def _against(choice: Choice, one: Result, other: Result) -> str:
    if choice.test(other, one).clearly_worse:
        one, other = other, one
    test = choice.test(one, other)
    return f"{_name(one)} is {'' if test.clearly_worse else 'not '}clearly worse than {_name(other)} ({test.figures})"


def _name(result: Result) -> str:
    if METHODS[result.method].shots is not None:
        return f"`{result.method}`"
    return f"`{result.method}` with {count_of_shots(result.shots)}"
