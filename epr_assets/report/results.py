"""This reads a stored evaluation: its headline figures, and its verdict on each example."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from statistics import fmean
from typing import Any, Literal

from epr_assets.evaluation.statistics import Comparison, compare
from epr_assets.files import read_rows
from epr_assets.methods.table import METHODS
from epr_assets.store import Artifact, upstream_of

VERDICTS_FILE = "verdicts.parquet"
BASELINE = "bm25"

Shots = int | Literal["all"]
"""This is the most examples that a prompt holds."""


@dataclass(frozen=True)
class Result:
    """This is the figure that one method reached with one inference LM."""

    row: dict[str, Any]
    artifact: Artifact

    @property
    def method(self) -> str:
        return str(self.row["method"])

    @property
    def shots(self) -> Shots:
        shots: Shots = self.row["max_examples"]
        return shots

    @cached_property
    def prompt_tokens(self) -> float | None:
        """This is the mean size of its prompts. An earlier release's result has none once its prompts are removed."""
        lm = self.row["lm"]
        for row in self.artifact.summary.tables.get("prompt_tokens", []):
            if row["lm"] == lm:
                return float(row["mean"])
        answers = upstream_of(self.artifact, f"{self.method}/predictions")
        prompts = answers and upstream_of(answers, f"{self.method}/prompts")
        return mean_tokens(self.method, lm, read_rows(prompts.path / "prompts.parquet")) if prompts else None

    @cached_property
    def scores(self) -> dict[str, float]:
        return {row["id"]: row["score"] for row in self.verdicts("id", "score")}

    @cached_property
    def inputs(self) -> dict[str, str]:
        return {row["id"]: row["input"] for row in self.verdicts("id", "input")}

    def verdicts(self, *columns: str) -> list[dict[str, Any]]:
        """Read one row for each example, with the named columns or else with all."""
        rows = read_rows(self.artifact.path / VERDICTS_FILE, ["lm", *columns] if columns else None)
        return [row for row in rows if row["lm"] == self.row["lm"]]

    def against(self, baseline: "Result") -> Comparison | None:
        """Test this result against another, on the examples that both answered, if there are any."""
        return compare(self.scores, baseline.scores, self.inputs)


def results_of(evaluation: Artifact) -> list[Result]:
    """Give one result for each inference LM, or none where the split has no gold outputs."""
    return [Result(row, evaluation) for row in evaluation.summary.tables["results"]]


def mean_tokens(method: str, lm: str, prompts: Iterable[Mapping[str, Any]]) -> float:
    """Give the mean size of the prompts that were sent to the LM. A lookup sends none."""
    sent = [row["tokens"] for row in prompts if row["lm"] == lm and row["tokens"]]
    return round(fmean(sent), 1) if sent and not (method in METHODS and METHODS[method].looks_up) else 0.0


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


def metric_label(metric: str, lm: str) -> str:
    """Name a metric so that Dagster and MLflow accept it. The name carries the LM, so its history has only one."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", f"{metric}_{lm}")[:200]
