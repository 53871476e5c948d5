"""Stored evaluations: their headline rows, and the verdict on each example."""

import re
from dataclasses import dataclass
from typing import Any

from epr_assets.evaluation.statistics import Comparison, compare
from epr_assets.rows import read_rows
from epr_assets.store.store import Artifact

VERDICTS_FILE = "verdicts.parquet"
BASELINE = "bm25"


@dataclass(frozen=True)
class Result:
    """One method's figure with one inference LM."""

    row: dict[str, Any]
    artifact: Artifact

    def verdicts(self, *columns: str) -> list[dict[str, Any]]:
        rows = read_rows(self.artifact.path / VERDICTS_FILE, ["lm", *columns] if columns else None)
        return [row for row in rows if row["lm"] == self.row["lm"]]

    def against(self, baseline: "Result") -> Comparison | None:
        ours, theirs = ({row["id"]: row["score"] for row in one.verdicts("id", "score")} for one in (self, baseline))
        return compare(ours, theirs, {row["id"]: row["input"] for row in self.verdicts("id", "input")})


def results_of(evaluation: Artifact) -> list[Result]:
    return [Result(row, evaluation) for row in evaluation.summary.tables["results"]]


def metric_label(metric: str, lm: str) -> str:
    """A name that Dagster and MLflow both accept. It carries the LM, so that its history compares like with like."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", f"{metric}_{lm}")[:200]
