"""Fills the tables of docs/results.md from the evaluations in `EPR_HOME`. `make results` runs it.

A table stands between two comments, and the first of them holds the commands that it reports, one a line. Where they
have not all been run in this home, the table stays as it is.
"""

import contextlib
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tabulate import tabulate

from dagster_project.cli import run
from dagster_project.commands.request import read_request
from dagster_project.commands.results import HEADERS, comparison_rows, stored_results
from epr_assets.errors import EprError
from epr_assets.evaluation.results import Result

TABLE = re.compile(r"<!-- (epr run .+?) -->\n.*?<!-- end -->", re.DOTALL)


def read(commands: Sequence[str]) -> Iterator[tuple[Result, str]]:
    """Each result, with the settings that its command adds to the first."""
    first = None
    for command in commands:
        asked = run.make_context("run", shlex.split(command)[2:]).params
        del asked["as_json"]
        first = asked["assignments"] if first is None else first
        added = "".join(f", `{setting}`" for setting in asked["assignments"] if setting not in first)
        (request,) = read_request(**asked)
        with contextlib.closing(request.pipeline):
            yield from ((result, added) for result in stored_results(request))


def table(commands: Sequence[str]) -> str:
    results, added = zip(*read(commands), strict=True)
    methods = [result.row["method"] for result in results]
    rows = [
        [name + more if methods.count(name) > 1 else name, *rest]
        for (name, *rest), more in zip(comparison_rows(results), added, strict=True)
    ]
    headers = ["method", f"{results[0].row['metric']} %", *HEADERS]
    if {"epr", "epr_plus"} <= set(methods):
        headers.append("against epr")
        for row, result, method in zip(rows, results, methods, strict=True):
            comparison = result.against(results[methods.index("epr")]) if method == "epr_plus" else None
            row.append(comparison.verdict if comparison else "")
    return tabulate(rows, headers, "github", floatfmt=".1f")


def filled(found: re.Match[str]) -> str:
    try:
        return f"<!-- {found[1]} -->\n```sh\n{found[1]}\n```\n\n{table(found[1].splitlines())}\n<!-- end -->"
    except EprError as error:
        print(f"Kept the table of `{found[1]}`: {error}", file=sys.stderr)
        return found[0]


if __name__ == "__main__":
    page = Path(__file__).with_name("results.md")
    page.write_text(TABLE.sub(filled, page.read_text()))
