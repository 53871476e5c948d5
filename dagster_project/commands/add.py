"""`epr add` checks a user's examples and names them in epr.toml."""

from pathlib import Path

import click

from dagster_project.commands import FILE


@click.command()
@click.argument("name")
@click.argument("train", type=FILE)
@click.option("--dev", type=FILE, help="Examples to report on. Default: a tenth of TRAIN.")
@click.option("--test", type=FILE, help="Examples for evaluation.split=test.")
@click.option("--input", metavar="COLUMN", help="The column of inputs: its name, or its number if there is no header.")
@click.option("--output", metavar="COLUMN", help="The column of outputs.")
@click.option("--context", metavar="COLUMN", help="A column to show with each input.")
@click.option("--scope", metavar="COLUMN", help="A column that keeps each customer's or group's examples to itself.")
@click.option("--tools", type=FILE, help="JSON definitions of the tools that outputs call. Default: the rows' own.")
@click.option(
    "--metric", metavar="M", help="em, f1, json or file.py:function. Default: json for JSON outputs, else em."
)
def add(
    name: str,
    train: Path,
    dev: Path | None,
    test: Path | None,
    tools: Path | None,
    metric: str | None,
    **columns: str | None,
) -> None:
    """Check a log of chats or a table of examples, and add it to epr.toml as the dataset NAME."""
    from epr_assets.config.adding import add_dataset

    for line in add_dataset(name, {"train": train, "dev": dev, "test": test}, tools, columns, metric):
        click.echo(line)
