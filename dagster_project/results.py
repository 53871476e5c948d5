"""The terminal, `--json` and Dagster all set each result beside the baseline in the same way."""

from collections.abc import Sequence

from epr_assets.evaluation.statistics import Comparison
from epr_assets.methods.table import METHODS
from epr_assets.report.conditions import conditions_of, conflicts
from epr_assets.report.results import BASELINE, Result

HEADERS = ("95% interval", "n", f"against {BASELINE}")


def figures(result: Result) -> tuple[float, str, int]:
    """Give the figure in percent, its interval and n."""
    row = result.row
    return round(row["value"] * 100, 1), f"{row['low'] * 100:.1f} to {row['high'] * 100:.1f}", row["n"]


def against_baseline(result: Result, results: Sequence[Result]) -> Comparison | None:
    """As in the report, only like is compared with like: a one-shot oracle not with an eight-shot baseline."""
    lm = result.row["lm"]
    for rival in results:
        if rival is not result and (rival.row["method"], rival.row["lm"]) == (BASELINE, lm):
            ours, theirs = (conditions_of(one.artifact.manifest, lm) for one in (result, rival))
            return None if conflicts(ours, theirs) else result.against(rival)
    return None


def comparison_rows(results: Sequence[Result]) -> list[tuple[str, float, str, int, str]]:
    """Give each result's method, its figure in percent, and the columns of `HEADERS`."""
    rows = []
    for result in results:
        comparison = against_baseline(result, results)
        rows.append((METHODS[result.row["method"]].label, *figures(result), comparison.verdict if comparison else ""))
    return rows
