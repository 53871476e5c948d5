"""BREAK (Wolfson et al. 2020) pairs questions with their decompositions into steps."""

import csv
from collections.abc import Iterator
from typing import TextIO

from epr_assets.data.benchmark import Archive, Benchmark, SplitFile
from epr_assets.runtime.example import Example

_ARCHIVE = Archive(
    "https://github.com/allenai/Break/raw/cef3ed359754e5b0942bb1f90e6b12586898d593/break_dataset/Break-dataset.zip",
    "37efea4fa1b7774d077ff0452e5e199cecba8216c12da76781010f189d1cf259",
)


def _parse(text: TextIO) -> Iterator[Example]:
    rows = csv.DictReader(text, strict=True)
    if not {"question_text", "decomposition"} <= set(rows.fieldnames or ()):
        raise ValueError("line 1 does not name the columns question_text and decomposition")
    for row in rows:
        if None in row or None in row.values():
            raise ValueError(f"line {rows.line_num} does not have one field for each column")
        steps = (" ".join(step.split()) for step in row["decomposition"].split(";"))
        yield Example(" ".join(row["question_text"].split()), " ;".join(steps))


def _file(name: str, rows: int) -> SplitFile:
    return SplitFile(f"break/QDMR/{name}.csv", _ARCHIVE, f"QDMR/{name}.csv", rows)


BREAK = Benchmark(
    "break",
    {"train": _file("train", 44_321), "dev": _file("dev", 7_760), "test": _file("test", 8_069)},
    _parse,
    dev_metric="lf_em",
    test_metric="nem",
    numbered_steps=True,
)
