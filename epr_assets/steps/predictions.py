"""The `predictions` asset of a method."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from epr_assets.methods.method import Method
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Step, Work
from epr_assets.rows import read_rows, write_rows
from epr_assets.serving.template import Prompt
from epr_assets.steps.examples import SAMPLE_ROWS
from epr_assets.steps.prompts import stored_prompts
from epr_assets.store.store import Summary


def stored_predictions(run: Pipeline, method: Method) -> list[dict[str, Any]]:
    """One row for each row of the prompts, in their order."""
    return read_rows(run.artifact(f"{method.name}/predictions").path / "predictions.parquet")


def typical_prompts(run: Pipeline, shots: int | str) -> list[Prompt]:
    """Prompts of about the real ones' size, made without retrieving."""
    pool, most_characters = run.data.pool, 3 * run.settings.prompt.context_tokens
    count = shots if isinstance(shots, int) else len(pool)
    starts = range(0, min(len(pool), 20 * count), count)
    return [run.template.text(pool[start : start + count], pool[start])[:most_characters] for start in starts]


def _by_lm(run: Pipeline, method: Method) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    rows = stored_prompts(run, method)
    for name in run.settings.inference_lms:
        yield name, [row for row in rows if row["lm"] == name]


def _write_leaderboard(run: Pipeline, path: Path, predicted: dict[str, str]) -> None:
    """BREAK's leaderboard takes one decomposition for each row of the test file. A program reads it, so no cell is
    escaped for spreadsheets."""
    with path.open("w", encoding="utf-8", newline="") as file:
        cells = ([predicted.get(example.input, "")] for example in run.data.evaluation_rows.examples)
        csv.writer(file).writerows([["decomposition"], *cells])


def predictions_step(method: Method) -> Step:
    def build(run: Pipeline, folder: Path) -> Summary:
        inputs = {example.id: example.input for example in method.examples(run)}
        rows: list[dict[str, Any]] = []
        summary = Summary()
        for number, (name, prompts) in enumerate(_by_lm(run, method)):
            with run.models.lm(name) as lm:
                answers = lm.generate(
                    [row["prompt"] for row in prompts], prompts[0]["answer_tokens"], run.template.stop
                )
            made = [
                {"lm": name, "id": row["id"], "prediction": run.template.read(answer)}
                for row, answer in zip(prompts, answers, strict=True)
            ]
            rows += made
            summary.tables.setdefault("lms", []).append({"lm": name, "sent_to_lm": lm.sent["answers"]} | lm.describe())
            if run.data.numbered_steps and run.settings.evaluation.split == "test":
                file = f"leaderboard-{number + 1}.csv" if number else "leaderboard.csv"
                _write_leaderboard(run, folder / file, {inputs[row["id"]]: row["prediction"] for row in made})
        write_rows(folder / "predictions.parquet", rows)
        summary.values["answers"] = len(rows)
        summary.tables["sample"] = [
            {"input": inputs[row["id"]], "prediction": row["prediction"]} for row in rows[:SAMPLE_ROWS]
        ]
        return summary

    def work(run: Pipeline) -> list[Work]:
        if not run.find(f"{method.name}/prompts"):
            alone = method.each_hit_alone
            count = len(method.examples(run)) * (run.settings.labels.candidates if alone else 1)
            like = typical_prompts(run, 1 if alone else run.settings.prompt.max_examples)
            return [Work(name, "answers", count, like, exact=False) for name in run.settings.inference_lms]
        found = []
        for name, rows in _by_lm(run, method):
            with run.models.lm(name) as lm:
                options = (rows[0]["answer_tokens"], run.template.stop)
                missing = lm.missing("answers", [row["prompt"] for row in rows], options)
            found.append(Work(name, "answers", len(missing), missing, exact=True))
        return found

    return Step(
        f"{method.name}/predictions",
        "Each inference LM's greedy answer to each prompt.",
        build,
        needs=(f"{method.name}/prompts",),
        reads=lambda run: {"lm.inference": [run.models.identity(name) for name in run.settings.inference_lms]},
        method=method.name,
        uses_models=True,
        work=work,
    )
