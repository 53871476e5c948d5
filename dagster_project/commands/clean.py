"""`epr clean`."""

import sys
from pathlib import Path

import click
from tqdm import tqdm

from epr_assets import files
from epr_assets.config.project import Project
from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.locks import any_locked
from epr_assets.pipeline.cleaning import find_unneeded


def clean_home(yes: bool, reports: bool, lm_cache: bool) -> None:
    home = Home.from_environment()
    unneeded = {path: _size(path) for path in find_unneeded(Project.load(), home, reports, lm_cache)}
    if not unneeded:
        click.echo("Nothing to remove.")
        return
    for path, size in unneeded.items():
        click.echo(f"{tqdm.format_sizeof(size, 'B'):>8}  {path.relative_to(home.root)}")
    total = tqdm.format_sizeof(sum(unneeded.values()), "B")
    if not (yes or (sys.stdin.isatty() and click.confirm(f"Remove these {total}?"))):
        click.echo(f"Nothing was removed. `epr clean --yes` frees these {total}.")
        return
    if any_locked(home.locks):
        raise EprError("A run is under way, and may need some of these. Clean once it has ended.")
    for path in unneeded:
        files.remove(path)
    click.echo(f"Freed {total}.")


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
