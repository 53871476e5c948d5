"""The results of a request, each beside the baseline."""

from collections.abc import Sequence

from dagster_project.commands.request import Request
from epr_assets.methods.table import METHODS
from epr_assets.report.results import BASELINE, Result, results_of

HEADERS = ("95% interval", "n", f"against {BASELINE}")


def stored_results(request: Request) -> list[Result]:
    evaluations = (request.pipeline.artifact(f"{name}/evaluation") for name in request.methods)
    return [result for evaluation in evaluations for result in results_of(evaluation)]


def figures(result: Result) -> tuple[float, str, int]:
    """The figure in percent, its interval and n."""
    row = result.row
    return row["value"] * 100, f"{row['low'] * 100:.1f} to {row['high'] * 100:.1f}", row["n"]


def verdict(result: Result, rival: Result | None) -> str:
    comparison = result.against(rival) if rival and rival is not result else None
    return comparison.verdict if comparison else ""


def comparison_rows(results: Sequence[Result]) -> list[tuple[str, float, str, int, str]]:
    """For results of one dataset and LM: the method, its figure in percent, and the columns of `HEADERS`."""
    baseline = next((result for result in results if result.row["method"] == BASELINE), None)
    return [(METHODS[one.row["method"]].label, *figures(one), verdict(one, baseline)) for one in results]
