"""The English part of MTOP (Li et al. 2021) pairs requests to an assistant with their nested intents and slots."""

from collections.abc import Iterator
from typing import TextIO

from epr_assets.data.benchmark import Archive, Benchmark, SplitFile
from epr_assets.runtime.example import Example

_ARCHIVE = Archive(
    "https://dl.fbaipublicfiles.com/mtop/mtop.zip",
    "0c086500aed2ed48d3df383c91664b152e4a46e2adef6a635fa16d508ebaec0b",
)


def _parse(text: TextIO) -> Iterator[Example]:
    for number, line in enumerate(text, 1):
        if not line.strip():
            continue
        fields = line.split("\t")
        if len(fields) != 8 or not fields[7].rstrip().endswith("}"):
            raise ValueError(f"line {number} does not have MTOP's eight tab-separated fields")
        yield Example(fields[3].strip(), fields[6].strip())


def _file(name: str, rows: int) -> SplitFile:
    return SplitFile(f"mtop/en/{name}.txt", _ARCHIVE, f"en/{name}.txt", rows)


MTOP = Benchmark(
    "mtop", {"train": _file("train", 15_667), "dev": _file("eval", 2_235), "test": _file("test", 4_386)}, _parse
)
