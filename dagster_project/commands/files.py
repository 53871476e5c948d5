"""The commands that work on files and start no run: `epr add`, `suspects`, `evaluate` and `clean`."""

import json
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import fmean

import click

from dagster_project.commands import FILE


@click.command()
@click.argument("name")
@click.argument("train", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--dev", metavar="SOURCE", multiple=True, help="Examples to report on. Default: a tenth of SOURCE.")
@click.option("--test", metavar="SOURCE", multiple=True, help="Examples for evaluation.split=test.")
@click.option("--input", metavar="COLUMN", help="The column of inputs: its name, or its number if there is no header.")
@click.option("--output", metavar="COLUMN", help="The column of outputs.")
@click.option("--context", metavar="COLUMN", help="A column to show with each input.")
@click.option("--scope", metavar="COLUMN", help="A column that keeps each customer's or group's examples to itself.")
@click.option("--shared-scope", metavar="VALUE", help="The scope whose examples every scope sees.")
@click.option("--verdict", metavar="COLUMN", help='A column that says whether a reply was right; "" for none.')
@click.option("--tools", metavar="FILE", help="Definitions of the tools that outputs call. Default: the rows' own.")
@click.option("--metric", metavar="M", help="em, f1, json, calls, set or file.py:function. Default: one that suits.")
def add(
    name: str,
    train: tuple[str, ...],
    dev: tuple[str, ...],
    test: tuple[str, ...],
    tools: str | None,
    shared_scope: str | None,
    metric: str | None,
    **columns: str | None,
) -> None:
    """Check a log or a table of examples, and add it to epr.toml as the dataset NAME.

    SOURCE is a file or mlflow:EXPERIMENT. Several are read as one, such as the two files of an OpenAI batch.
    """
    from epr_assets.config.adding import add_dataset

    for line in add_dataset(name, {"train": train, "dev": dev, "test": test}, tools, columns, shared_scope, metric):
        click.echo(line)


_SHOWN = 50


@click.command()
@click.argument("name")
@click.option("--json", "as_json", is_flag=True, help=f"Print all as one JSON object, not the first {_SHOWN}.")
def suspects(name: str, as_json: bool) -> None:
    """List the rows of the dataset NAME whose output similar rows contradict, the likeliest error first."""
    from epr_assets.config.project import Project
    from epr_assets.data.outputs import outputs_repeat
    from epr_assets.home import Home
    from epr_assets.pipeline.pipeline import Pipeline, Resources
    from epr_assets.reads.data import TRAINING_DATA
    from epr_assets.training.classes import find_suspects

    with closing(Pipeline(Project.load(), name, Resources.at(Home.for_reading()))) as pipeline:
        rows = pipeline.resolver[TRAINING_DATA].whole_file
    found = [suspect.as_row() for suspect in find_suspects(rows)]
    if as_json:
        click.echo(json.dumps({"suspects": found}))
    elif not outputs_repeat(rows):
        click.echo(f"Most outputs of {name} occur once, so its rows cannot check each other.")
    else:
        for row in found[:_SHOWN]:
            click.echo("line {line}: {input!r:.120} has {output!r:.80}, suggested {suggested!r:.80}".format(**row))
        more = f" --json lists those after the first {_SHOWN}." if len(found) > _SHOWN else ""
        click.echo(f"Suspects among {len(rows):,} rows: {len(found):,}. The file is unchanged.{more}")


@click.command()
@click.argument("file", type=FILE)
@click.option("--metric", "metric_name", required=True, metavar="em|f1|json|calls|set|nem|lf_em")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with a verdict for each row.")
def evaluate(file: Path, metric_name: str, as_json: bool) -> None:
    """Score a table with the columns gold and prediction, and question for lf_em."""
    from epr_assets.data.tables.columns import Column
    from epr_assets.data.tables.read import read_columns
    from epr_assets.evaluation.metrics import find_metric
    from epr_assets.evaluation.statistics import interval

    columns = [
        Column("question", aliases=("question", "question_text", "input"), required=metric_name == "lf_em"),
        Column("gold", aliases=("gold",)),
        Column("prediction", aliases=("prediction",)),
    ]
    rows = read_columns(file, columns)
    golds = [row["gold"] for row in rows]
    decompositions = all(gold.lstrip().startswith("return ") for gold in golds) and any("#1" in gold for gold in golds)
    metric = find_metric(metric_name, Path(), decompositions)
    verdicts = [metric.judge(row.get("question", ""), row["gold"], row["prediction"]) for row in rows]
    groups = [row.get("question") or f"row {number}" for number, row in enumerate(rows)]
    value = fmean(verdicts)
    low, high = interval(verdicts, groups)
    details = metric.details(golds, [row["prediction"] for row in rows])
    if as_json:
        click.echo(json.dumps({"metric": metric.name, "value": value, "n": len(rows), "verdicts": verdicts, **details}))
        return
    click.echo(f"{metric.name}: {value:.1%} (95% interval {low:.1%} to {high:.1%}, n = {len(rows):,})")
    for name, share in details.items():
        if share is not None:
            click.echo(f"{name}: {share:.1%}")


@click.command()
@click.option("--yes", "-y", is_flag=True, help="Remove without asking.")
@click.option("--reports", is_flag=True, help="Also drop the report's results under other settings than today's.")
@click.option("--lm-cache", is_flag=True, help="Also remove LM scores and answers.")
@click.option("--purge", is_flag=True, help="Also forget the rows and customers that have left your files.")
def clean(yes: bool, reports: bool, lm_cache: bool, purge: bool) -> None:
    """Free what no current setting, report or registered model needs."""
    from tqdm import tqdm

    from dagster_project.instance import forget_errors
    from epr_assets.config.project import Project
    from epr_assets.home import Home
    from epr_assets.migrate import ROWS_IN_HISTORY
    from epr_assets.pipeline.cleaning import Removal, find_unneeded, without_runs
    from epr_assets.pipeline.purging import Purge

    project, home = Project.load(), Home.from_environment()
    with without_runs(home):
        paths = find_unneeded(project, home, reports, lm_cache)
        forgetting = Purge(project, home) if purge else None
        removals = []
        if forgetting:
            paths, removals = paths | forgetting.paths, forgetting.removals
        if forgetting and home.dagster.exists():
            everything = (flag := home.dagster / ROWS_IN_HISTORY).exists()
            what = "all of Dagster's history" if everything else "Dagster's logs, and its runs that met an error"
            removals.append(Removal(what, partial(forget_errors, home, everything)))
            paths |= {flag} if everything else set()
        removals += [Removal.of_path(path, home) for path in sorted(paths)]

        for one in removals:
            click.echo(f"{tqdm.format_sizeof(one.size, 'B') if one.size else '':>8}  {one.what}")
        total = tqdm.format_sizeof(sum(one.size for one in removals), "B")
        if removals and not (yes or (sys.stdin.isatty() and click.confirm(f"Remove these, and free {total}?"))):
            click.echo(f"Nothing was removed. Add --yes to remove these, and free {total}.")
            return
        for one in removals:
            one.run()
        click.echo(f"Freed {total}." if removals else "Nothing to remove.")
        if forgetting:
            forgetting.finish()
            click.echo("\n- ".join(["A purge cannot reach removed rows in:", *forgetting.out_of_reach]))
