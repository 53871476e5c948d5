"""The terminal shows one LM's results as a table, and as a plot where several counts of examples were tried."""

from collections.abc import Sequence
from string import ascii_lowercase

from tabulate import tabulate

from dagster_project.results import COST_HEADERS, HEADERS, comparison_rows, costs
from epr_assets.report.results import Result, is_sweep

_ROWS, _COLUMNS = 11, 64


def results_text(results: Sequence[Result]) -> str:
    first, about = results[0].row, results[0].artifact.summary.values
    rows = [(*row[:-1], *costs(result), row[-1]) for row, result in zip(comparison_rows(results), results, strict=True)]
    headers = ("method", f"{first['metric']} %", *HEADERS[:-1], *COST_HEADERS, HEADERS[-1])
    table = tabulate(rows, headers, floatfmt=".1f", colalign=("left", "right", "left", "right", "right", "right"))
    plot = f"\n{_plot(results)}\n" if is_sweep(results) else ""
    return (
        f"\n{first['dataset']}, {first['split']} split, answered by {first['lm']} (profile {first['profile']})\n"
        f"Pool: {about['pool']}.\n\n{table}\n{plot}"
    )


def _plot(results: Sequence[Result]) -> str:
    """Each method has a letter, which stands at the prompt tokens and the figure of each of its results."""
    letters = dict(zip(dict.fromkeys(result.method for result in results), ascii_lowercase, strict=False))
    points = [(one.prompt_tokens or 0, one.row["value"] * 100, letters[one.method]) for one in results]
    right, top = max(1.0, *(x for x, _, _ in points)), max(1.0, *(y for _, y, _ in points))
    grid = [[" "] * _COLUMNS for _ in range(_ROWS)]
    for x, y, letter in points:
        row, column = grid[round((1 - y / top) * (_ROWS - 1))], round(x / right * (_COLUMNS - 1))
        row[column] = letter if row[column] in (" ", letter) else "*"
    labels = {0: f"{top:.0f}", _ROWS // 2: f"{top / 2:.0f}", _ROWS - 1: "0"}
    legend = [f"{letter} {method}" for method, letter in letters.items()]
    legend += ["* several"] if any("*" in row for row in grid) else []
    return "\n".join(
        [
            f"{results[0].row['metric']} % against prompt tokens: {', '.join(legend)}",
            *(f"{labels.get(number, ''):>3} |{''.join(row)}".rstrip() for number, row in enumerate(grid)),
            f"    +{'-' * _COLUMNS}",
            f"     0{right:>{_COLUMNS - 1},.0f}",
        ]
    )
