"""The commands that use a champion: `epr prompt`, `epr serve` and `epr export`."""

import logging
import shlex
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dagster_project.commands import FILE, PORT
from epr_assets.errors import EprError
from epr_assets.home import Home

if TYPE_CHECKING:
    from epr_assets.config.project import Project
    from epr_assets.server.app import Served
    from epr_assets.server.guard import Access

_FOLLOW_SECONDS = 2

log = logging.getLogger("epr_assets")


@click.command()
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


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--port", type=PORT, default=8400, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="Beyond loopback, it needs EPR_SERVE_TOKEN.")
def serve(names: tuple[str, ...], port: int, host: str) -> None:
    """Serve the champions over HTTP, and add their examples to chats on the way to server.url.

    With no NAME: every dataset that has a champion.
    """
    from epr_assets.config.project import Project
    from epr_assets.lm.served.checks import read_key
    from epr_assets.server.app import listen, make_app, make_server
    from epr_assets.server.guard import TOKEN_VARIABLE, Access

    access, project = Access(host, read_key(TOKEN_VARIABLE)), Project.load()
    with listen(host, port) as listener:
        datasets = {name: _load(name, project, access) for name in _with_champions(names)}
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        for name, served in datasets.items():
            chat = f"chats go on to {served.upstream.url}" if served.upstream else "no chats, as server.url is not set"
            log.info("%s/%s: version %s; %s.", address, name, served.retriever.version, chat)
        log.info("Press Ctrl-C to stop.")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            make_server(make_app(datasets, access)).run([listener])


@click.command()
@click.argument("name")
@click.argument("folder", type=FILE)
def export(name: str, folder: Path) -> None:
    """Write the champion of the dataset NAME as a folder that pip installs."""
    from epr_assets import PromptRetriever
    from epr_assets.config.project import check_name
    from epr_assets.tracking.export import Export
    from epr_assets.tracking.registry import champion_uri

    check_name(name)
    export = Export(name, folder.expanduser().absolute())
    try:
        export.check_folder()
        retriever = PromptRetriever.load(champion_uri(name))
        export.write(retriever)
    except OSError as error:
        raise EprError(f"Cannot export to {folder}: {error}. Give a writable folder with room for it.") from error
    click.echo(f"Exported version {retriever.version} of {name}. It holds your examples as text.")
    if export.needs_torch:
        click.echo("Its encoder cannot run on ONNX Runtime, so it installs torch.")
    # Given a bare name, pip would look for it on PyPI.
    click.echo(f"  pip install {shlex.quote(str(export.folder))}")
    click.echo(f"  import {export.module}; retriever = {export.module}.load()")


def _with_champions(names: Sequence[str]) -> list[str]:
    from epr_assets.tracking.registry import datasets_with_a_champion
    from epr_assets.tracking.server import TrackingServer

    found = datasets_with_a_champion(TrackingServer(Home.from_environment()))
    remedy = "Make one with `epr run`, or point EPR_HOME or MLFLOW_TRACKING_URI to where it is."
    if not found:
        raise EprError(f"No dataset has a champion. {remedy}")
    if missing := [name for name in names if name not in found]:
        raise EprError(f"{missing[0]!r} has no champion. {remedy} These have one: {', '.join(found)}.")
    return list(dict.fromkeys(names or found))


def _load(name: str, project: "Project", access: "Access") -> "Served":
    from epr_assets import PromptRetriever
    from epr_assets.config.keys import build_settings
    from epr_assets.server.app import Served
    from epr_assets.server.guard import TOKEN_VARIABLE
    from epr_assets.server.upstream import Upstream
    from epr_assets.tracking.registry import champion_uri

    # A machine that only serves needs no table for the dataset in its epr.toml.
    settings = project.settings(name) if name in project.dataset_names else build_settings(project.values)
    upstream = Upstream.from_settings(settings.server)
    if upstream and access.token and upstream.key == access.token:
        raise EprError(
            f"{TOKEN_VARIABLE} is also the key in {upstream.key_variable}, so callers would hold your key, and "
            f"server.url your token. Put a secret of its own in {TOKEN_VARIABLE}."
        )
    return Served(PromptRetriever.load(champion_uri(name), follow=_FOLLOW_SECONDS), upstream)
