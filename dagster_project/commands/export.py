"""`epr export` writes a dataset's champion as a package, and says how to use it."""

import shlex
from pathlib import Path

import click

from epr_assets import PromptRetriever
from epr_assets.config.project import check_name
from epr_assets.errors import EprError
from epr_assets.tracking.export import Export
from epr_assets.tracking.registry import champion_uri


def export_champion(name: str, folder: Path) -> None:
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
