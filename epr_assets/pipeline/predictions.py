"""`predictions` holds a method's answers: the inference LMs', or with no LM, the top hit's or the hits' vote."""

import csv
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from epr_assets.console import progress
from epr_assets.files import write_rows
from epr_assets.lm.base import Faulty, count_faults, with_tools
from epr_assets.lm.named import NamedLM, Work
from epr_assets.pipeline.examples import EvaluationSet, Examples
from epr_assets.pipeline.index import searcher_of
from epr_assets.pipeline.prompts import Prompts, for_lm, inputs_of
from epr_assets.pipeline.step import StepContext, step
from epr_assets.reads.data import EVALUATION_DATA, TRAINING_DATA, TRAINING_FILE
from epr_assets.reads.models import INFERENCE_LMS, typical_prompts
from epr_assets.runtime.template import Template
from epr_assets.runtime.vote import DEPTH, count_votes
from epr_assets.store import SAMPLE_ROWS, Artifact, Summary, Values


class Predictions(Artifact):
    """One row for each row of the prompts, in their order. Its `fault` says why a reply was no whole answer, if so."""

    key, table = "{method}/predictions", "predictions.parquet"


def _estimate_cost(ctx: StepContext) -> list[Work]:
    lms, prompts = ctx[INFERENCE_LMS], ctx.stored(Prompts)
    if not prompts:
        count = len(inputs_of(ctx, ctx[EVALUATION_DATA].examples))
        count *= ctx.settings.labels.candidates if ctx.method.each_hit_alone else 1
        pool = ctx[TRAINING_DATA].pool
        return [Work(lm, "answers", count, typical_prompts(ctx, lm, pool), exact=False) for lm in lms]
    found = []
    for lm in lms:
        rows = [row for row in prompts.prompts() if row["lm"] == lm.name and row["prompt"]]
        with lm.opened() as opened:
            options = (rows[0]["answer_tokens"], prompts.template.stop, prompts.template.tools)
            missing = opened.missing_answers(list(map(for_lm, rows)), *options)
        found.append(Work(lm, "answers", len(missing), [with_tools(one, ())[0] for one in missing], exact=True))
    return found


@step(
    Predictions, needs=[EvaluationSet, Prompts], reads=[INFERENCE_LMS], uses_models=True, estimate_cost=_estimate_cost
)
def predictions(ctx: StepContext, folder: Path, evaluation_set: EvaluationSet, prompts: Prompts) -> Summary:
    """Each inference LM gives its greedy answer to each prompt."""
    inputs, template = {example.id: example.input for example in evaluation_set.examples}, prompts.template
    rows: list[dict[str, Any]] = []
    used, counts = [], Counter[str]()
    for number, lm in enumerate(ctx[INFERENCE_LMS]):
        asked = [row for row in prompts.prompts() if row["lm"] == lm.name]
        room = asked[0]["answer_tokens"]
        with lm.opened() as opened:
            sent = [for_lm(row) for row in asked if row["prompt"]]
            answers = opened.generate(sent, room, template.stop, template.tools)
        counts.update(count_faults(answers := _marked(answers, lm, room)))
        given = iter(answers)
        made = [_row(row, template, next(given) if row["prompt"] else "") for row in asked]
        rows += made
        used.append({"lm": lm.name, "sent_to_lm": opened.sent["answers"]} | opened.describe())
        if evaluation_set.leaderboard:
            file = f"leaderboard-{number + 1}.csv" if number else "leaderboard.csv"
            predicted = {inputs[row["id"]]: row["prediction"] for row in made}
            _write_leaderboard(folder / file, (predicted.get(text, "") for text in evaluation_set.leaderboard))
    write_rows(folder / "predictions.parquet", rows)
    sample = [{"input": inputs[row["id"]], "prediction": row["prediction"]} for row in rows[:SAMPLE_ROWS]]
    return Summary(values={**counts, "answers": len(rows)}, tables={"lms": used, "sample": sample})


def _row(prompt: dict[str, Any], template: Template, answer: str) -> dict[str, Any]:
    fault = answer.fault.replace("unbegun", "cut_off") if isinstance(answer, Faulty) else ""
    return {"lm": prompt["lm"], "id": prompt["id"], "prediction": template.read(answer), "fault": fault}


def _write_leaderboard(path: Path, decompositions: Iterable[str]) -> None:
    """A program reads BREAK's leaderboard file, so no cell is escaped for spreadsheets."""
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["decomposition"], *([one] for one in decompositions)])


def _marked(answers: list[str], lm: NamedLM, room: int) -> list[str]:
    """Not every answer says why it ended. One that leaves no token for the stop string had run out of room."""
    full = room + lm.tokens.count("") + (lm.server.reasoning_tokens if lm.api == "chat" else 0)
    marked = [answer if answer.strip() or isinstance(answer, Faulty) else Faulty.of("empty") for answer in answers]
    sizes = zip(marked, lm.tokens.counts(answers), strict=True)
    return [Faulty.of("cut_off", answer) if size >= full else answer for answer, size in sizes]


@step(Predictions, needs=[Examples, Prompts], reads=[INFERENCE_LMS])
def looked_up(ctx: StepContext, folder: Path, examples: Examples, prompts: Prompts) -> Summary:
    """Each input's answer is the output of its top hit.

    No LM is asked. The LMs count in the fingerprint so that the report sets this result in the table of each.
    """
    rows = [
        {
            "lm": row["lm"],
            "id": row["id"],
            "prediction": "".join(examples.pool[at].output for at in row["demonstrations"]),
            "fault": "",
        }
        for row in prompts.prompts()
    ]
    write_rows(folder / "predictions.parquet", rows)
    return Summary(values={"answers": len(rows)})


_SHOWN_SUSPECTS = 20


@step(
    Predictions,
    needs=[Examples, EvaluationSet, Prompts],
    reads=[INFERENCE_LMS, TRAINING_DATA, TRAINING_FILE, "vote.max_error"],
)
def voted(ctx: StepContext, folder: Path, examples: Examples, asked: EvaluationSet, prompts: Prompts) -> Summary:
    """Each input's answer is the output that its top hits vote for, weighted by their scores.

    A row's `answered` tells whether the input would skip the LM when served. The LMs count in the fingerprint only so
    that the report sets this result in the table of each.
    """
    from epr_assets.training.certificate import calibrate
    from epr_assets.training.classes import find_suspects

    searcher, data, max_error = searcher_of(ctx, examples.pool), ctx[TRAINING_DATA], ctx.settings.vote.max_error
    calibration = calibrate(searcher, data.calibration, max_error) if max_error else None
    answers: dict[str, dict[str, Any]] = {}
    for example in progress(asked.examples, "Voting", len(asked.examples), " inputs"):
        query = example.as_query()
        vote = count_votes(query, searcher.top(query, DEPTH))
        answers[example.id] = {
            "prediction": vote.output if vote else "",
            "confidence": vote.confidence if vote and vote.eligible else 0.0,
            "answered": bool(calibration and calibration.certificate.accepts(vote)),
        }
    rows = [{"lm": row["lm"], "id": row["id"]} | answers[row["id"]] for row in prompts.rows()]
    write_rows(folder / "predictions.parquet", rows)
    suspects = find_suspects(data.whole_file)
    values: Values = {"answers": len(rows), "retriever": ctx.method.searches_as, "suspects": len(suspects)}
    values |= {"certificate": str(calibration)} if calibration else {}
    return Summary(values=values, tables={"suspects": [one.as_row() for one in suspects[:_SHOWN_SUSPECTS]]})
