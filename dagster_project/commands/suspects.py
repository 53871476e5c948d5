"""`epr suspects` lists the rows whose label looks wrong."""

import json
from contextlib import closing

import click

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
