"""This reads a stored evaluation: its headline figures, and its verdict on each example."""

import re
from dataclasses import dataclass
from typing import Any

from epr_assets.evaluation.statistics import Comparison, compare
from epr_assets.rows import read_rows
from epr_assets.store.artifact import Artifact

VERDICTS_FILE = "verdicts.parquet"
BASELINE = "bm25"


@dataclass(frozen=True)
class Result:
    """This is the figure that one method reached with one inference LM."""

    row: dict[str, Any]
    artifact: Artifact

    def verdicts(self, *columns: str) -> list[dict[str, Any]]:
        """Read one row for each example, with the named columns or else with all."""
        rows = read_rows(self.artifact.path / VERDICTS_FILE, ["lm", *columns] if columns else None)
        return [row for row in rows if row["lm"] == self.row["lm"]]

    def against(self, baseline: "Result") -> Comparison | None:
        """Test this result against another, on the examples that both answered, if there are any."""
        ours, theirs = ({row["id"]: row["score"] for row in one.verdicts("id", "score")} for one in (self, baseline))
        return compare(ours, theirs, {row["id"]: row["input"] for row in self.verdicts("id", "input")})


def results_of(evaluation: Artifact) -> list[Result]:
    """Give one result for each inference LM, or none where the split has no gold outputs."""
    return [Result(row, evaluation) for row in evaluation.summary.tables["results"]]


def metric_label(metric: str, lm: str) -> str:
    """Name a metric so that Dagster and MLflow accept it. The name carries the LM, so its history has only one."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", f"{metric}_{lm}")[:200]
