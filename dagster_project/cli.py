"""The `epr` command reads its arguments here, and leaves the work to `commands/`."""

import atexit
import gc
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from epr_assets.console import quiet_libraries
from epr_assets.errors import EprError, explaining_storage_faults
from epr_assets.tracking.server import DEFAULT_PORT

_PORT = click.IntRange(1, 65535)
_FILE = click.Path(path_type=Path)


class _Mistake(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with explaining_storage_faults("to EPR_HOME"):
                return super().invoke(ctx)
        except EprError as error:
            raise _Mistake(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="epr-assets")
def main() -> None:
    """Learn which few-shot examples help a language model, and retrieve them.

    State lives in EPR_HOME (default ./.epr), and settings in ./epr.toml.
    """
    quiet_libraries()
    # Python would otherwise spend its last seconds searching the libraries' objects for garbage.
    atexit.register(gc.freeze)
    log = logging.getLogger("epr_assets")
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    log.setLevel(logging.INFO)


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


@main.command()
@_run_options
def run(as_json: bool, **request: Any) -> None:
    """Train, evaluate, register and report.

    With no DATASET: those in epr.toml, else demo.
    """
    from dagster_project.commands.request import read_request
    from dagster_project.commands.run import run_all

    run_all(read_request(**request), as_json)


@main.command()
@_run_options
def plan(as_json: bool, **request: Any) -> None:
    """Say what `run` would compute, why, and how many tokens and how much time that takes."""
    from dagster_project.commands.plan import print_plan
    from dagster_project.commands.request import read_request

    print_plan(read_request(**request), as_json)


@main.command()
@click.option("--port", type=_PORT, default=3000, show_default=True, help="Dagster's port.")
@click.option("--mlflow-port", type=_PORT, default=DEFAULT_PORT, show_default=True, help="MLflow's port.")
def ui(port: int, mlflow_port: int) -> None:
    """Serve Dagster and MLflow on 127.0.0.1, with the daemon for schedules."""
    from dagster_project.commands.ui import serve

    serve(port, mlflow_port)


@main.command()
@click.argument("name")
@click.argument("train", type=_FILE)
@click.option("--dev", type=_FILE, help="Examples to report on. Default: a tenth of TRAIN.")
@click.option("--test", type=_FILE, help="Examples for evaluation.split=test.")
@click.option("--input", metavar="COLUMN", help="The column of inputs: its name, or its number if there is no header.")
@click.option("--output", metavar="COLUMN", help="The column of outputs.")
@click.option("--context", metavar="COLUMN", help="A column to show with each input.")
@click.option("--scope", metavar="COLUMN", help="A column that keeps each customer's or group's examples to itself.")
@click.option("--tools", type=_FILE, help="JSON definitions of the tools that outputs call. Default: the rows' own.")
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


@main.command()
@click.argument("dataset")
@click.argument("text")
@click.option("--context", metavar="TEXT", help="The input's context, where the dataset has one.")
@click.option("--scope", metavar="NAME", help="The input's scope. Default: only the examples that have none.")
def prompt(dataset: str, text: str, context: str | None, scope: str | None) -> None:
    """Print the champion's few-shot prompt for one input."""
    from epr_assets import PromptRetriever
    from epr_assets.tracking.registry import champion_uri

    made = PromptRetriever.load(champion_uri(dataset)).prompt(text, context=context, scope=scope)
    # Piped on, the prompt must arrive exactly as it is: a newline after it would change the LM's answer.
    click.echo(made, nl=sys.stdout.isatty(), color=True)


@main.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--port", type=_PORT, default=8400, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="Beyond loopback, it needs EPR_SERVE_TOKEN.")
def serve(names: tuple[str, ...], port: int, host: str) -> None:
    """Serve the champions over HTTP, and add their examples to chats on the way to server.url.

    With no NAME: every dataset that has a champion.
    """
    from dagster_project.commands.serve import serve_champions

    serve_champions(names, host, port)


@main.command()
@click.argument("name")
@click.argument("folder", type=_FILE)
def export(name: str, folder: Path) -> None:
    """Write the champion of the dataset NAME as a folder that pip installs."""
    from dagster_project.commands.export import export_champion

    export_champion(name, folder)


@main.command()
@click.argument("file", type=_FILE)
@click.option("--metric", required=True, metavar="em|f1|json|nem|lf_em")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with a verdict for each row.")
def evaluate(file: Path, metric: str, as_json: bool) -> None:
    """Score a table with the columns gold and prediction, and question for lf_em."""
    from dagster_project.commands.evaluate import print_score

    print_score(file, metric, as_json)


@main.command()
@click.option("--yes", "-y", is_flag=True, help="Remove without asking.")
@click.option("--reports", is_flag=True, help="Also drop the report's results under other settings than today's.")
@click.option("--lm-cache", is_flag=True, help="Also remove LM scores and answers.")
@click.option("--purge", is_flag=True, help="Also remove results and model versions with rows that left your files.")
def clean(yes: bool, reports: bool, lm_cache: bool, purge: bool) -> None:
    """Free what no current setting, report or registered model needs."""
    from dagster_project.commands.clean import clean_home

    clean_home(yes, reports, lm_cache, purge)
