"""`epr run` and `epr plan`, which take the same arguments."""

from collections.abc import Callable
from typing import Any

import click


def _run_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.argument("datasets", metavar="[DATASET]...", nargs=-1),
        click.option("--profile", type=click.Choice(["quick", "full", "paper"]), help="Default: quick."),
        click.option(
            "--method", "methods", metavar="M", multiple=True, help="Default: the baselines, bm25 and the served one."
        ),
        click.option("--shots", metavar="N,N", multiple=True, help="Compare these counts of examples, as in 1,2,4,8."),
        click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Override a setting."),
        click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_run_options
def run(as_json: bool, **request: Any) -> None:
    """Train, evaluate, register and report.

    With no DATASET: those in epr.toml, else demo.
    """
    from dagster_project.commands.launch import run_all
    from dagster_project.commands.request import read_request

    run_all(read_request(**request), as_json)


@click.command()
@_run_options
def plan(as_json: bool, **request: Any) -> None:
    """Say what `run` would compute, why, and how many tokens and how much time that takes."""
    from dagster_project.commands.plan import print_plan
    from dagster_project.commands.request import read_request

    print_plan(read_request(**request), as_json)
