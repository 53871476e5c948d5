"""The commands of `epr`. Each imports what is slow to load inside its function, so that `--help` is quick."""

from pathlib import Path

import click

FILE = click.Path(path_type=Path)
PORT = click.IntRange(1, 65535)
