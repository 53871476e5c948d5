"""`predictions` has the inference LMs answer a method's prompts."""

import csv
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from epr_assets import hashing
from epr_assets.data.selection import EvaluationData
from epr_assets.files import write_rows
from epr_assets.labelling.settings import CandidateCount
from epr_assets.lm.base import Faulty, count_faults
from epr_assets.lm.named import NamedLM, Work
from epr_assets.lm.roles import InferenceLMs
from epr_assets.service import Service
from epr_assets.steps.examples import EvaluationSet, Examples
from epr_assets.steps.packers import Packers
from epr_assets.steps.prompts import InputCount, Prompts
from epr_assets.steps.step import step
from epr_assets.store import SAMPLE_ROWS, Artifact, Summary


class Predictions(Artifact):
    """There is one row for each row of the prompts, in their order."""

    key, table = "{method}/predictions", "predictions.parquet"


@dataclass(frozen=True)
class Leaderboard(Service):
    """BREAK's leaderboard takes one decomposition for each row of the test file, in the file's order."""

    data: EvaluationData

    def identity(self) -> dict[str, object]:
        return {"leaderboard": hashing.fingerprint(self.inputs)} if self.inputs else {}

    @property
    def inputs(self) -> list[str]:
        wanted = self.data.training.dataset.numbered_steps and self.data.settings.split == "test"
        return [example.input for example in self.data.rows.examples] if wanted else []

    def write(self, path: Path, predicted: Mapping[str, str]) -> None:
        """A program reads this file, so no cell is escaped for spreadsheets."""
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([["decomposition"], *([predicted.get(text, "")] for text in self.inputs)])


def _work(prompts: Prompts | None, packers: Packers, inputs: InputCount, hits: CandidateCount) -> list[Work]:
    lms = packers.lms
    if not prompts:
        count = inputs.count * (hits.candidates if packers.method.each_hit_alone else 1)
        return [Work(lm, "answers", count, packers.typical_prompts(lm), exact=False) for lm in lms]
    found = []
    for lm in lms:
        rows = [row for row in prompts.prompts() if row["lm"] == lm.name and row["prompt"]]
        with lm.opened() as opened:
            options = (rows[0]["answer_tokens"], prompts.template.stop, prompts.template.tools)
            missing = opened.missing_answers([row["prompt"] for row in rows], *options)
        found.append(Work(lm, "answers", len(missing), missing, exact=True))
    return found


@step(Predictions, uses_models=True, work=_work)
def predictions(
    folder: Path, evaluation_set: EvaluationSet, prompts: Prompts, inference: InferenceLMs, leaderboard: Leaderboard
) -> Summary:
    """Each inference LM gives its greedy answer to each prompt."""
    inputs, template = {example.id: example.input for example in evaluation_set.examples}, prompts.template
    rows: list[dict[str, Any]] = []
    used, counts = [], Counter[str]()
    for number, lm in enumerate(inference.lms):
        asked = [row for row in prompts.prompts() if row["lm"] == lm.name]
        room = asked[0]["answer_tokens"]
        with lm.opened() as opened:
            sent = [row["prompt"] for row in asked if row["prompt"]]
            answers = opened.generate(sent, room, template.stop, template.tools)
        counts.update(count_faults(_marked(answers, lm, room)))
        read = map(template.read, answers)
        made = [{"lm": lm.name, "id": row["id"], "prediction": next(read) if row["prompt"] else ""} for row in asked]
        rows += made
        used.append({"lm": lm.name, "sent_to_lm": opened.sent["answers"]} | opened.describe())
        if leaderboard.inputs:
            file = f"leaderboard-{number + 1}.csv" if number else "leaderboard.csv"
            leaderboard.write(folder / file, {inputs[row["id"]]: row["prediction"] for row in made})
    write_rows(folder / "predictions.parquet", rows)
    sample = [{"input": inputs[row["id"]], "prediction": row["prediction"]} for row in rows[:SAMPLE_ROWS]]
    return Summary(values={**counts, "answers": len(rows)}, tables={"lms": used, "sample": sample})


def _marked(answers: list[str], lm: NamedLM, room: int) -> list[str]:
    """Not every answer says why it ended. One that leaves no token for the stop string had run out of room."""
    full = room + lm.tokens.count("") + (lm.server.reasoning_tokens if lm.api == "chat" else 0)
    sizes = zip(answers, lm.tokens.counts(answers), strict=True)
    return [Faulty.of("cut_off", answer) if size >= full else answer for answer, size in sizes]


@step(Predictions)
def looked_up(folder: Path, examples: Examples, prompts: Prompts, rivals: InferenceLMs) -> Summary:
    """Each input's answer is the output of its top hit.

    No LM is asked. The LMs count in the fingerprint so that the report sets this result in the table of each.
    """
    rows = [
        {
            "lm": row["lm"],
            "id": row["id"],
            "prediction": "".join(examples.pool[at].output for at in row["demonstrations"]),
        }
        for row in prompts.prompts()
    ]
    write_rows(folder / "predictions.parquet", rows)
    return Summary(values={"answers": len(rows)})
