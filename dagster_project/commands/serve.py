"""The commands that use a champion: `epr prompt`, `epr correct`, `epr serve` and `epr export`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dagster_project.commands import FILE, PORT
from epr_assets.errors import EprError

if TYPE_CHECKING:
    from epr_assets import PromptRetriever
    from epr_assets.config.project import Project
    from epr_assets.settings import Settings

_FOLLOW_SECONDS = 2
_UPSTREAM_SETTINGS = {"timeout", "fields", "omit_fields"}
_context = click.option("--context", metavar="TEXT", help="The input's context, where the dataset has one.")


@click.command()
@click.argument("dataset")
@click.argument("text")
@_context
@click.option("--scope", metavar="NAME", help="The input's scope. Default: only the examples that have none.")
@click.option("--ids", is_flag=True, help="Show the version, who answers, and the examples with their ids instead.")
def prompt(dataset: str, text: str, ids: bool, **options: Any) -> None:
    """Print the champion's few-shot prompt for one input."""
    retriever = _champion(dataset)
    if not retriever.select(text, k=1, **options):
        click.echo("No example is in this scope. Give --scope, spelt as in the dataset's file.", err=True)
    if not ids:
        # Piped on, the prompt must arrive exactly as it is: a newline after it would change the LM's answer.
        click.echo(retriever.prompt(text, **options), nl=sys.stdout.isatty(), color=True)
        return
    answer = retriever.answer(text, **options)
    click.echo(
        f"Version {retriever.version}, answered by {'lm' if answer is None else f'vote: {answer!r}'}. Best first:"
    )
    for example in reversed(retriever.demonstrations(text, **options)):
        click.echo(f"{example.id}  {example.input!r} -> {example.output!r}")


@click.command()
@click.argument("name")
@click.argument("texts", metavar="[INPUT OUTPUT]", nargs=-1)
@_context
@click.option("--scope", metavar="NAME", help="Whose example it is, where the dataset has scopes.")
@click.option("--remove", metavar="ID", help="Remove the example with this id, as `epr prompt --ids` shows it.")
def correct(name: str, texts: tuple[str, ...], context: str | None, scope: str | None, remove: str | None) -> None:
    """Set the right output for an input, or remove an example. Running servers use the change at once."""
    from epr_assets.config.project import Project
    from epr_assets.server.editing import Editor

    if len(texts) != (2 if remove is None else 0):
        raise EprError("Give either an INPUT and an OUTPUT, each in quotes, or --remove ID.")
    editor = Editor(_champion(name), **_scoping(name, Project.load()))
    if remove is None:
        click.echo(f"Saved {editor.correct(texts[0], texts[1], context, scope).id} in {editor.file.path}.")
    else:
        removed = editor.remove(remove, scope)
        click.echo(f"Removed the example for {removed.input[:60]!r}, as {editor.file.path} records.")


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--port", type=PORT, default=8400, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="Beyond loopback, it needs EPR_SERVE_TOKEN.")
def serve(names: tuple[str, ...], port: int, host: str) -> None:
    """Serve the champions over HTTP, and add their examples to chats on the way to server.url.

    With no NAME: every dataset that has a champion. With EPR_EDIT_TOKEN set, it takes corrections.
    """
    from epr_assets.config.project import Project
    from epr_assets.runtime.endpoint import endpoint
    from epr_assets.server import app
    from epr_assets.server.editing import Editor
    from epr_assets.server.upstream import Upstream

    def served(name: str) -> app.Served:
        server = _settings(name, project).server
        options = server.model_dump(include=_UPSTREAM_SETTINGS)
        upstream = Upstream(endpoint(server.url, server.key_variable), **options) if server.url else None
        return app.Served(Editor(_champion(name, _FOLLOW_SECONDS), **_scoping(name, project)), upstream)

    project = Project.load()
    app.serve(lambda: {name: served(name) for name in _with_champions(names)}, host, port)


@click.command()
@click.argument("name")
@click.argument("folder", type=FILE)
def export(name: str, folder: Path) -> None:
    """Write the champion of the dataset NAME, with its corrections, as a folder that pip installs."""
    from epr_assets.config.project import Project, check_name
    from epr_assets.tracking.export import Export

    check_name(name)
    export, project = Export(name, folder.expanduser().absolute()), Project.load()
    upstream = _settings(name, project).server.model_dump(include=_UPSTREAM_SETTINGS)
    try:
        export.check_folder()
        export.write(retriever := _champion(name), {"editor": _scoping(name, project), "upstream": upstream})
    except OSError as error:
        raise EprError(f"Cannot export to {folder}: {error}. Give a writable folder with room for it.") from error
    click.echo(f"Exported version {retriever.version} of {name}. It holds your examples as text.")
    if export.needs_torch:
        click.echo("Its encoder cannot run on ONNX Runtime, so it installs torch.")
    # Given a bare name, pip would look for it on PyPI.
    click.echo(f"  pip install {shlex.quote(str(export.folder))}")
    click.echo(f"  import {export.module}; retriever = {export.module}.load()")
    click.echo(f"To serve it:\n  pip install {shlex.quote(f'{export.folder}[server]')}")
    click.echo(f"  python -m {export.module} serve --url URL")


def _champion(name: str, follow: float | None = None) -> "PromptRetriever":
    from epr_assets import PromptRetriever
    from epr_assets.tracking.registry import champion_uri

    return PromptRetriever.load(champion_uri(name), follow=follow)


def _with_champions(names: tuple[str, ...]) -> list[str]:
    from epr_assets.home import Home
    from epr_assets.tracking.registry import datasets_with_a_champion
    from epr_assets.tracking.server import TrackingServer

    found = datasets_with_a_champion(TrackingServer(Home.for_reading()))
    remedy = "Make one with `epr run`, or point EPR_HOME or MLFLOW_TRACKING_URI to where it is."
    if not found:
        raise EprError(f"No dataset has a champion. {remedy}")
    if missing := [name for name in names if name not in found]:
        raise EprError(f"{missing[0]!r} has no champion. {remedy} These have one: {', '.join(found)}.")
    return list(dict.fromkeys(names or found))


def _settings(name: str, project: "Project") -> "Settings":
    """A machine that only serves needs no table for the dataset in its epr.toml."""
    from epr_assets.config.keys import build_settings

    return project.settings(name) if name in project.dataset_names else build_settings(project.values)


def _scoping(name: str, project: "Project") -> dict[str, Any]:
    """Return an `Editor`'s keywords for what epr.toml says about the dataset's scopes."""
    entry = project.entries.get(name)
    return {"scoped": entry.scope is not None, "shared_scope": entry.shared_scope} if entry else {}
