"""Fills the tables of docs/results.md from the evaluations in `EPR_HOME`. `make results` runs it.

A table stands between two comments, and the first of them holds the command that it reports. Where that command has not
been run in this home, the table stays as it is.
"""

import contextlib
import re
import shlex
import sys
from pathlib import Path

from tabulate import tabulate

from dagster_project.cli import run
from dagster_project.commands.request import read_request
from dagster_project.commands.results import HEADERS, comparison_rows, stored_results
from epr_assets.errors import EprError

TABLE = re.compile(r"<!-- (epr run (.+?)) -->\n.*?<!-- end -->", re.DOTALL)


def table(arguments: str) -> str:
    asked = run.make_context("run", shlex.split(arguments)).params
    del asked["as_json"]
    rows = []
    for request in read_request(**asked):
        with contextlib.closing(request.pipeline):
            results = stored_results(request)
        rows += [(request.pipeline.dataset, results[0].row["metric"], *row) for row in comparison_rows(results)]
    return tabulate(rows, ("dataset", "metric", "method", "%", *HEADERS), "github", floatfmt=".1f")


def filled(found: re.Match[str]) -> str:
    command, arguments = found.groups()
    try:
        return f"<!-- {command} -->\n```sh\n{command}\n```\n\n{table(arguments)}\n<!-- end -->"
    except EprError as error:
        print(f"Kept the table of `{command}`: {error}", file=sys.stderr)
        return found[0]


if __name__ == "__main__":
    page = Path(__file__).with_name("results.md")
    page.write_text(TABLE.sub(filled, page.read_text()))
