"""`epr evaluate` scores predictions that were made elsewhere."""

import json
from pathlib import Path
from statistics import fmean

import click

from dagster_project.commands import FILE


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
