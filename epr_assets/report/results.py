"""Reads a stored evaluation: its headline figures, its verdict on each example, and its test against a rival."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from math import inf
from typing import Any, Literal

from epr_assets.evaluation.statistics import Comparison, compare
from epr_assets.files import read_rows
from epr_assets.methods.method import Method
from epr_assets.methods.table import METHODS
from epr_assets.report.conditions import Conditions, conditions_of, conflicts, has_no_count
from epr_assets.store import Artifact, Values

VERDICTS_FILE = "verdicts.parquet"
BASELINE = "bm25"

Shots = int | Literal["all"]
"""The most examples that a prompt holds."""


@dataclass(frozen=True, eq=False)
class Result:
    """What one method scored with one inference LM."""

    row: dict[str, Any]
    artifact: Artifact

    @property
    def method(self) -> str:
        return str(self.row["method"])

    @property
    def kind(self) -> Method:
        """The method's row of the table. A stored result may be of a method that has since been taken out."""
        name = self.method
        return METHODS.get(name) or Method(name, "a method that is no longer offered", oracle=name.endswith("_oracle"))

    @property
    def value(self) -> float:
        """The mean score, from 0 to 1."""
        return float(self.row["value"])

    @property
    def shots(self) -> Shots:
        shots: Shots = self.row["max_examples"]
        return shots

    @property
    def about(self) -> Values:
        """Facts on the pool and the evaluation set."""
        return self.artifact.summary.values

    @property
    def created(self) -> datetime:
        return datetime.fromtimestamp(self.artifact.manifest.created, UTC)

    @cached_property
    def conditions(self) -> Conditions:
        return conditions_of(self.artifact.manifest, self.row["lm"])

    @property
    def prompt_tokens(self) -> float | None:
        """The mean size of the prompts, if it was recorded."""
        sizes = self.artifact.summary.tables.get("prompt_tokens", [])
        return next((float(row["mean"]) for row in sizes if row["lm"] == self.row["lm"]), None)

    @cached_property
    def scores(self) -> dict[str, float]:
        return self.column("score")

    @cached_property
    def groups(self) -> dict[str, str]:
        return self.column("group") or self.column("input")

    def column(self, name: str) -> dict[str, Any]:
        """Read one field of each verdict, by the example's id. The result is empty if the verdicts lack that field."""
        return {row["id"]: row[name] for row in self.verdicts("id", name) if name in row}

    def verdicts(self, *columns: str) -> list[dict[str, Any]]:
        """Read one row for each example, with the named columns or else with all."""
        rows = read_rows(self.artifact.path / VERDICTS_FILE, ["lm", *columns] if columns else None)
        return [row for row in rows if row["lm"] == self.row["lm"]]

    def against(self, rival: "Result") -> Comparison | None:
        """Test this result against another, on the examples that both answered, if there are any."""
        return compare(self.scores, rival.scores, self.groups)


def results_of(evaluation: Artifact) -> list[Result]:
    """Return one result for each inference LM, or none where the split has no gold outputs."""
    return [Result(row, evaluation) for row in evaluation.summary.tables["results"]]


@dataclass(frozen=True)
class Pairing:
    """The test of a result against another method, or the reason why there is none."""

    comparison: Comparison | None
    rival: Result | None = None
    note: str = ""


def pair(result: Result, results: Sequence[Result], method: str = BASELINE) -> Pairing:
    """Test a result against the first result of `method` that has the same conditions and count of examples.

    A method without a count, such as `zero_shot`, meets the highest.
    """
    if result.method == method:
        return Pairing(None)
    rivals = [one for one in results if one.method == method and one.row["lm"] == result.row["lm"]]
    counts = {one.shots for one in rivals}
    shots = max(counts, key=shots_order) if counts and has_no_count(result.method) else result.shots
    unlike = {one: conflicts(result.conditions, one.conditions) for one in rivals if one.shots == shots}
    if not unlike:
        return Pairing(None, note=f"there is no {method} result for this table's data and settings")
    rival = min(unlike, key=lambda one: len(unlike[one]))
    if unlike[rival]:
        return Pairing(None, note=f"{method} was run with another {' and '.join(unlike[rival])}")
    if not (comparison := result.against(rival)):
        return Pairing(None, note=f"{method} answered none of the same examples")
    notes = [f"{method} with {count_of_shots(shots)}"] if has_no_count(result.method) else []
    if comparison.n < max(result.row["n"], rival.row["n"]):
        notes.append(f"on the {comparison.n:,} examples that both answered")
    return Pairing(comparison, rival, ", ".join(notes))


def hit_lines(verdict: Mapping[str, Any]) -> list[str]:
    """Write each of a verdict's hits as `input → output`, the best first."""
    return [f"{text} → {output}" for text, output in zip(verdict["hit_inputs"], verdict["hit_outputs"], strict=True)]


def token_metrics(evaluation: Artifact) -> dict[str, float]:
    """Name the results' prompt tokens for MLflow: the first LM's plainly, and each further one's with its LM."""
    return {
        metric_label("prompt_tokens", result.row["lm"]) if number else "prompt_tokens": result.prompt_tokens
        for number, result in enumerate(results_of(evaluation))
        if result.prompt_tokens is not None
    }


def shots_order(shots: Shots) -> float:
    return inf if shots == "all" else shots


def count_of_shots(shots: Shots) -> str:
    return "as many shots as fit" if shots == "all" else "1 shot" if shots == 1 else f"{shots} shots"


def is_sweep(results: Sequence[Result]) -> bool:
    """Tell whether some method has results for several counts of examples."""
    return len({(result.method, result.shots) for result in results}) > len({result.method for result in results})


def by_lm(results: Sequence[Result]) -> list[list[Result]]:
    lms = dict.fromkeys(result.row["lm"] for result in results)
    return [[result for result in results if result.row["lm"] == lm] for lm in lms]


def metric_label(metric: str, lm: str) -> str:
    """Name a metric so that Dagster and MLflow accept it. The name carries the LM, so its history has only one."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", f"{metric}_{lm}")[:200]
