"""Sets results side by side, each against the baseline: for the terminal, `--json`, Dagster and results.csv."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from tabulate import tabulate

from epr_assets.report.findings import data_warnings
from epr_assets.report.results import BASELINE, Pairing, Result, is_sweep, pair

_DETAILS = {"calls_right": "calls right %", "false_calls": "false calls %"}
_PLOT_ROWS, _PLOT_COLUMNS = 11, 64
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def details(result: Result) -> dict[str, str]:
    """Return the figures that only some results have, in percent, by their headers."""
    shares = {header: result.row.get(name) for name, header in _DETAILS.items()}
    if "certificate" in result.about:
        shares["LM calls saved %"] = result.row["answered_share"]
    return {header: f"{share * 100:.1f}" for header, share in shares.items() if share is not None}


def table_rows(results: Sequence[Result]) -> list[dict[str, str]]:
    """Return a row of text for each result. All rows have the same headers."""
    blank = {header: "" for result in results for header in details(result)}
    return [
        {
            "method": result.kind.label,
            "accuracy %": f"{result.value * 100:.1f}",
            "95% interval": f"{result.row['low'] * 100:.1f} to {result.row['high'] * 100:.1f}",
            "n": str(result.row["n"]),
            **blank | details(result),
            "shots": "no LM" if result.kind.looks_up else str(result.shots),
            "prompt tokens": "" if result.prompt_tokens is None else f"{result.prompt_tokens:,.0f}",
            f"against {BASELINE}": test.verdict if (test := pair(result, results).comparison) else "",
            "lm": result.row["lm"],
        }
        for result in results
    ]


def data_row(result: Result, against_baseline: Pairing | None) -> dict[str, Any]:
    """Return a result as `--json` and results.csv give it."""
    return result.row | {"prompt_tokens": result.prompt_tokens} | test_columns(against_baseline, BASELINE, "p")


def test_columns(pairing: Pairing | None, method: str, p_column: str) -> dict[str, float | None]:
    """Return a paired test's difference, interval and p by column name. Each is None where there is no test."""
    difference = f"difference_to_{method}"
    test = pairing.comparison if pairing else None
    values = (test.difference, test.low, test.high, test.p) if test else (None,) * 4
    return dict(zip((difference, f"{difference}_low", f"{difference}_high", p_column), values, strict=True))


def results_text(results: Sequence[Result]) -> str:
    """Write one LM's results for the terminal, with a plot where several counts of examples were tried."""
    first, rows = results[0].row, table_rows(results)
    headers = [header.replace("accuracy", first["metric"]) for header in rows[0] if header != "lm"]
    alignment = ("left", "right", "left", *["right"] * (len(headers) - 4))
    lines = [
        f"\n{first['dataset']}, {first['split']} split, answered by {first['lm']} (profile {first['profile']})",
        f"Pool: {results[0].about['pool']}.",
        *data_warnings(max(results, key=lambda result: result.row["n"])),
        "\n" + tabulate([[*row.values()][:-1] for row in rows], headers, disable_numparse=True, colalign=alignment),
        *(_plot(results) if is_sweep(results) else ()),
    ]
    return "".join(f"{line}\n" for line in lines)


def _plot(results: Sequence[Result]) -> list[str]:
    """Each method has a letter, which stands at the prompt tokens and the figure of each of its results."""
    letters = dict(zip(dict.fromkeys(result.method for result in results), ascii_lowercase, strict=False))
    points = [(one.prompt_tokens or 0, one.value * 100, letters[one.method]) for one in results]
    right, top = max(1.0, *(x for x, _, _ in points)), max(1.0, *(y for _, y, _ in points))
    grid = [[" "] * _PLOT_COLUMNS for _ in range(_PLOT_ROWS)]
    for x, y, letter in points:
        row, column = grid[round((1 - y / top) * (_PLOT_ROWS - 1))], round(x / right * (_PLOT_COLUMNS - 1))
        row[column] = letter if row[column] in (" ", letter) else "*"
    labels = {0: f"{top:.0f}", _PLOT_ROWS // 2: f"{top / 2:.0f}", _PLOT_ROWS - 1: "0"}
    legend = [f"{letter} {method}" for method, letter in letters.items()]
    legend += ["* several"] if any("*" in row for row in grid) else []
    return [
        f"\n{results[0].row['metric']} % against prompt tokens: {', '.join(legend)}",
        *(f"{labels.get(number, ''):>3} |{''.join(row)}".rstrip() for number, row in enumerate(grid)),
        f"    +{'-' * _PLOT_COLUMNS}",
        f"     0{right:>{_PLOT_COLUMNS - 1},.0f}",
    ]


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write the rows for a spreadsheet. Text that it would run as a formula gets a leading apostrophe."""
    # Without the byte-order mark, Excel reads the file in the system's legacy encoding.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows({name: _not_a_formula(value) for name, value in row.items()} for row in rows)


def _not_a_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
