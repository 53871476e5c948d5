"""The terminal, `--json` and Dagster all set each result beside the baseline in the same way."""

from collections.abc import Sequence

from epr_assets.evaluation.statistics import Comparison
from epr_assets.methods.table import METHODS
from epr_assets.report.conditions import conditions_of, conflicts
from epr_assets.report.results import BASELINE, Result, shots_order

HEADERS = ("95% interval", "n", f"against {BASELINE}")
COST_HEADERS = ("shots", "prompt tokens")


def figures(result: Result) -> tuple[float, str, int]:
    """Give the figure in percent, its interval and n."""
    row = result.row
    return round(row["value"] * 100, 1), f"{row['low'] * 100:.1f} to {row['high'] * 100:.1f}", row["n"]


def costs(result: Result) -> tuple[str, str]:
    """Give the columns of `COST_HEADERS`."""
    return str(result.shots), "" if result.prompt_tokens is None else f"{result.prompt_tokens:,.0f}"


def against_baseline(result: Result, results: Sequence[Result]) -> Comparison | None:
    """As in the report, only like is compared with like: a one-shot oracle not with an eight-shot baseline.

    `zero_shot` and `nearest` are like the baseline with any count of examples, and meet the one with the most.
    """
    lm = result.row["lm"]
    rivals = [one for one in results if one.method == BASELINE != result.method and one.row["lm"] == lm]
    for rival in sorted(rivals, key=lambda one: shots_order(one.shots), reverse=True):
        if not conflicts(*(conditions_of(one.artifact.manifest, lm) for one in (result, rival))):
            return result.against(rival)
    return None


def comparison_rows(results: Sequence[Result]) -> list[tuple[str, float, str, int, str]]:
    """Give each result's method, its figure in percent, and the columns of `HEADERS`."""
    rows = []
    for result in results:
        comparison = against_baseline(result, results)
        rows.append((METHODS[result.row["method"]].label, *figures(result), comparison.verdict if comparison else ""))
    return rows
