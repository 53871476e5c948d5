"""`epr add` checks a user's examples and names them in epr.toml."""

import click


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
