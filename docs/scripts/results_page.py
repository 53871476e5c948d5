"""Fills the tables of docs/results.md from the evaluations in `EPR_HOME`. `make results` runs it.

A table stands between two comments, below the commands that it reports. Where they have not all been run in this home,
it stays as it is.
"""

import contextlib
import re
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from dagster_project.commands.run import run as run_command
from epr_assets.errors import EprError
from epr_assets.evaluation.analyses import pattern
from epr_assets.evaluation.statistics import in_percent, mean_difference
from epr_assets.pipeline.request import read_request
from epr_assets.report.results import Result, results_of
from epr_assets.report.tables import table_rows

HEADERS = ("95% interval", "n", "against bm25")
PLACES = IN_TOP_HIT, ELSEWHERE, NEW = "the top hit's", "elsewhere in the pool", "new"
BLOCK = re.compile(r"(<!-- (?P<kind>[a-z ]+) -->\n```sh\n(?P<commands>.+?)\n```\n).*?<!-- end -->", re.DOTALL)


def read(commands: Sequence[str]) -> Iterator[tuple[Result, str]]:
    """Yield each result, with the settings that its command adds to the first."""
    first = shlex.split(commands[0])
    for command in commands:
        arguments = shlex.split(command)[2:]
        added = "".join(f", `{word}`" for word in arguments if "=" in word and word not in first)
        asked = run_command.make_context("run", list(arguments)).params
        del asked["as_json"]
        (request,) = read_request(**asked)
        with contextlib.closing(request.pipeline) as pipeline:
            for name in request.methods:
                yield from ((result, added) for result in results_of(pipeline.artifact(f"{name}/evaluation")))


def figures(result: Result) -> list[str]:
    return [table_rows([result])[0][name] for name in ("accuracy %", *HEADERS[:-1])]


def verdict(result: Result, rival: Result) -> str:
    comparison = result.against(rival) if rival is not result else None
    return comparison.verdict if comparison else ""


def methods_table(commands: Sequence[str]) -> str:
    results = [result for result, _ in read(commands)]
    names = ["method", "accuracy %", *HEADERS]
    names += ["prompt tokens"] if any(result.method == "zero_shot" for result in results) else []
    rows = [[row[name] for name in names] for row in table_rows(results)]
    headers = [name.replace("accuracy", results[0].row["metric"]) for name in names]
    return tabulate(rows, headers, "github", floatfmt=".1f")


def variants_table(commands: Sequence[str]) -> str:
    """Each command runs the same one method, and is set against the first."""
    results, added = zip(*read(commands), strict=True)
    rows = [
        [result.method + more, *figures(result), verdict(result, results[0])]
        for result, more in zip(results, added, strict=True)
    ]
    headers = ["method", f"{results[0].row['metric']} %", *HEADERS[:-1], "against the first"]
    return tabulate(rows, headers, "github", floatfmt=".1f")


def gains_table(commands: Sequence[str]) -> str:
    """The commands run `epr` and `epr_plus` on each of several datasets."""
    found = {(result.row["dataset"], result.row["method"]): result for result, _ in read(commands)}
    gains = {name: [found[name, "epr_plus"].against(found[name, "epr"])] for name, _ in found}
    gains["mean"] = [comparison for (comparison,) in gains.values()]
    rows = []
    for name, comparisons in gains.items():
        mean, low, high = (f"{100 * value:+.1f}" for value in mean_difference(comparisons))
        both = ["{} ({})".format(*figures(found[name, one])) if name != "mean" else "" for one in ("epr", "epr_plus")]
        rows.append([name, *both, mean, f"{low} to {high}", sum(one.n for one in comparisons)])
    headers = ["dataset", "epr %", "epr_plus %", "paired gain, points", *HEADERS[:-1]]
    return tabulate(rows, headers, "github", disable_numparse=True)


def patterns_table(commands: Sequence[str]) -> str:
    """Split each result's accuracy by where the gold output's pattern is."""
    rows = []
    for result, _ in read(commands):
        by_place = defaultdict(list)
        for row in result.verdicts():
            by_place[place_of_pattern(row)].append(row)
        cells = (accuracy(by_place[place]) for place in PLACES)
        rows.append([f"{result.row['dataset']}, {result.method}", *cells])
    return tabulate(rows, ["right, in %, where the pattern is", *PLACES], "github")


def new_patterns_table(commands: Sequence[str]) -> str:
    """Set each method against `bm25`, and give apart its accuracy on the inputs whose gold pattern the pool lacks."""
    found = {(result.row["dataset"], result.method): result for result, _ in read(commands)}
    rows = []
    for (dataset, method), result in found.items():
        gain = result.against(found[dataset, "bm25"]) if method != "bm25" else None
        points = f"{100 * gain.difference:+.1f} ({100 * gain.low:+.1f} to {100 * gain.high:+.1f})" if gain else ""
        new = [row for row in result.verdicts() if not row["pattern_in_pool"]]
        rows.append([f"{dataset}, {method}", accuracy(result.verdicts()), points, accuracy(new)])
    return tabulate(rows, ["right, in %", "all inputs", "against bm25", "new patterns"], "github")


def place_of_pattern(verdict: dict[str, Any]) -> str:
    top = map(pattern, verdict["hit_inputs"][:1], verdict["hit_outputs"][:1])
    if pattern(verdict["input"], verdict["gold"]) in top:
        return IN_TOP_HIT
    return ELSEWHERE if verdict["pattern_in_pool"] else NEW


def accuracy(verdicts: Sequence[dict[str, Any]]) -> str:
    if not verdicts:
        return "n = 0"
    return f"{in_percent([row['score'] for row in verdicts], [row['group'] for row in verdicts])}, n = {len(verdicts)}"


def table(commands: Sequence[str]) -> str:
    datasets = {command.split()[2] for command in commands}
    if len(datasets) > 1:
        return gains_table(commands)
    one_method = all(command.count("--method") == 1 for command in commands)
    return variants_table(commands) if one_method and len(commands) > 1 else methods_table(commands)


TABLES = {"table": table, "by pattern": patterns_table, "new patterns": new_patterns_table}
"""What writes a table, by the comment that opens it."""


def fill(page: Path) -> None:
    def filled(found: re.Match[str]) -> str:
        commands = found["commands"].splitlines()
        try:
            body = TABLES[found["kind"]](commands)
        except EprError as error:
            print(f"Kept the table of `{commands[0]}`: {error}", file=sys.stderr)
            return found[0]
        return f"{found[1]}\n{body}\n<!-- end -->"

    page.write_text(BLOCK.sub(filled, page.read_text()))


if __name__ == "__main__":
    fill(Path(__file__).parents[1] / "results.md")
