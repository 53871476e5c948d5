"""`python -m benchmarks` prints one Markdown table."""

import importlib
import os
import platform
import re
from pathlib import Path

import click
from tabulate import tabulate

from benchmarks.measure import Options, Row
from epr_assets.console import quiet_libraries

PARTS = "scoring answering retrieval runtime editing training batches sharing serving first_result adding".split()
LARGE_PARTS = ("index", "scale", "sensor")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice([*PARTS, *LARGE_PARTS]))
@click.option("--toy", is_flag=True, help="Generated data and tiny models, only to show that it runs.")
@click.option("--device", default=Options.device)
@click.option("--model", default=Options.model)
@click.option("--paper-size", is_flag=True, help="Also score with random weights in GPT-Neo 2.7B's shape.")
def main(parts: tuple[str, ...], toy: bool, device: str, model: str, paper_size: bool) -> None:
    """Measure PARTS beside their peers. Default: all but index, scale and sensor."""
    quiet_libraries()
    options = Options(toy, device, model, paper_size)
    rows = [row for part in parts or PARTS for row in importlib.import_module(f"benchmarks.{part}").rows(options)]
    click.echo(f"{_machine(device)}\n")
    click.echo(tabulate(map(_cells, rows), ("work", "beside", "ours", "theirs", "ratio", "notes"), "github"))


def _cells(row: Row) -> list[str]:
    ours, theirs = (
        "" if value is None else f"{float(f'{value:.3g}'):,g} {row.unit}" for value in (row.ours, row.theirs)
    )
    ratio = "" if row.ratio is None else f"{row.ratio:.3g}x"
    return [row.work, row.beside, ours, theirs, ratio, row.agreement]


def _machine(asked: str) -> str:
    import torch

    from epr_assets.models.hardware import pick_device, pick_dtype

    device, description = pick_device(asked), Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", description.read_text()) if description.exists() else None
    processor = f"{named[1] if named else platform.processor()}, {os.cpu_count()} cores"
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else processor
    return f"{name}, {str(pick_dtype('auto', device)).removeprefix('torch.')}, torch {torch.__version__}"


if __name__ == "__main__":
    main()
