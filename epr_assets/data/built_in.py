"""The datasets that need no entry in epr.toml. A public benchmark is read from a local copy, or else downloaded."""

import csv
import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from epr_assets.data.dataset import Dataset, Rows, Split
from epr_assets.data.demo import Demo
from epr_assets.errors import EprError
from epr_assets.runtime.example import Example
from epr_assets.settings import DataSettings


@dataclass(frozen=True)
class Archive:
    url: str
    sha256: str


@dataclass(frozen=True)
class SplitFile:
    local: str
    """The file's path under EPR_DATA_DIR."""
    archive: Archive
    member: str
    """The end of the file's path in the archive."""
    official_rows: int


@dataclass(frozen=True)
class Benchmark(Dataset):
    """One of the paper's datasets, in the files that its makers published."""

    name: str
    files: Mapping[Split, SplitFile]
    parse: Callable[[TextIO], Iterator[Example]]
    """Raises ValueError, naming the line, where the file is not in its makers' format."""
    dev_metric: str = "em"
    test_metric: str = "em"
    numbered_steps: bool = False

    def metric(self, split: str) -> str:
        return self.test_metric if split == "test" else self.dev_metric

    def read(self, split: Split, settings: DataSettings, downloads: Path) -> Rows:
        if split not in self.files:
            raise EprError(f"{self.name} has no public {split} split. Use evaluation.split=dev.")
        file = self.files[split]
        path = self._local_copy(file) or self._download(file, downloads)
        try:
            with _opened(path, file.member) as text:
                examples = list(self.parse(text))
            if not examples:
                raise ValueError("it holds no examples")
        except (ValueError, csv.Error, zipfile.BadZipFile, zlib.error, OSError) as error:
            raise EprError(
                f"Cannot read {path}: {error}. It may be cut off or damaged; replace it with a whole copy."
            ) from error
        official = f"the {file.official_rows:,} official {split} rows"
        whole = len(examples) == file.official_rows
        return Rows(examples, official if whole else f"a stand-in of {len(examples):,} rows for {official}")

    def _local_copy(self, file: SplitFile) -> Path | None:
        root = os.environ.get("EPR_DATA_DIR")
        if not root:
            return None
        path = Path(root, file.local)
        if path.is_file():
            return path
        if Path(root, self.name).exists() or not Path(root).is_dir():
            raise EprError(f"{path} is missing. Put the file there, or unset EPR_DATA_DIR to download {self.name}.")
        return None

    def _download(self, file: SplitFile, downloads: Path) -> Path:
        import pooch

        archive = file.archive
        own_copy = f"To go on with a copy of your own, set EPR_DATA_DIR and put it at $EPR_DATA_DIR/{file.local}."
        try:
            return Path(pooch.retrieve(archive.url, f"sha256:{archive.sha256}", path=downloads, progressbar=True))
        except ValueError as error:
            raise EprError(f"{archive.url} does not have the expected SHA-256 checksum. {own_copy}") from error
        except OSError as error:
            raise EprError(f"Cannot download {archive.url} ({type(error).__name__}). {own_copy}") from error


@contextmanager
def _opened(path: Path, member: str) -> Iterator[TextIO]:
    with ExitStack() as stack:
        if path.suffix != ".zip":
            yield stack.enter_context(path.open(encoding="utf-8-sig", newline=""))
            return
        archive = stack.enter_context(zipfile.ZipFile(path))
        names = [name for name in archive.namelist() if f"/{name}".endswith(f"/{member}")]
        if not names:
            raise ValueError(f"the archive has no {member}")
        yield stack.enter_context(io.TextIOWrapper(archive.open(names[0]), encoding="utf-8-sig", newline=""))


def _parse_break(text: TextIO) -> Iterator[Example]:
    """BREAK (Wolfson et al. 2020) pairs questions with their decompositions into steps."""
    rows = csv.DictReader(text, strict=True)
    if not {"question_text", "decomposition"} <= set(rows.fieldnames or ()):
        raise ValueError("line 1 does not name the columns question_text and decomposition")
    for row in rows:
        if None in row or None in row.values():
            raise ValueError(f"line {rows.line_num} does not have one field for each column")
        steps = (" ".join(step.split()) for step in row["decomposition"].split(";"))
        yield Example(" ".join(row["question_text"].split()), " ;".join(steps))


def _parse_mtop(text: TextIO) -> Iterator[Example]:
    """The English part of MTOP (Li et al. 2021) pairs requests with their nested intents and slots."""
    for number, line in enumerate(text, 1):
        if not line.strip():
            continue
        fields = line.split("\t")
        if len(fields) != 8 or not fields[7].rstrip().endswith("}"):
            raise ValueError(f"line {number} does not have MTOP's eight tab-separated fields")
        yield Example(fields[3].strip(), fields[6].strip())


def _parse_smcalflow(text: TextIO) -> Iterator[Example]:
    """SMCalFlow 2.0 (Semantic Machines 2020) pairs dialogue turns, read here without their history, with programs."""
    for number, line in enumerate(text, 1):
        if not line.strip():
            continue
        try:
            for turn in json.loads(line)["turns"]:
                yield Example(" ".join(turn["user_utterance"]["original_text"].split()), turn["lispress"].strip())
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"line {number} is not a whole SMCalFlow dialogue") from error


def _break_file(name: str, rows: int) -> SplitFile:
    archive = Archive(
        "https://github.com/allenai/Break/raw/cef3ed359754e5b0942bb1f90e6b12586898d593/break_dataset/Break-dataset.zip",
        "37efea4fa1b7774d077ff0452e5e199cecba8216c12da76781010f189d1cf259",
    )
    return SplitFile(f"break/QDMR/{name}.csv", archive, f"QDMR/{name}.csv", rows)


def _mtop_file(name: str, rows: int) -> SplitFile:
    sha256 = "0c086500aed2ed48d3df383c91664b152e4a46e2adef6a635fa16d508ebaec0b"
    archive = Archive("https://dl.fbaipublicfiles.com/mtop/mtop.zip", sha256)
    return SplitFile(f"mtop/en/{name}.txt", archive, f"en/{name}.txt", rows)


def _smcalflow_file(name: str, sha256: str, rows: int) -> SplitFile:
    member = f"{name}.dataflow_dialogues.jsonl"
    url = (
        "https://raw.githubusercontent.com/microsoft/task_oriented_dialogue_as_dataflow_synthesis/"
        f"bbd16fe69687b1052a7b5937ee7d20b641f2e642/datasets/SMCalFlow-2.0/{member}.zip"
    )
    return SplitFile(f"smcalflow/{member}.zip", Archive(url, sha256), member, rows)


BREAK = Benchmark(
    "break",
    {"train": _break_file("train", 44_321), "dev": _break_file("dev", 7_760), "test": _break_file("test", 8_069)},
    _parse_break,
    dev_metric="lf_em",
    test_metric="nem",
    numbered_steps=True,
)
MTOP = Benchmark(
    "mtop",
    {"train": _mtop_file("train", 15_667), "dev": _mtop_file("eval", 2_235), "test": _mtop_file("test", 4_386)},
    _parse_mtop,
)
SMCALFLOW = Benchmark(
    "smcalflow",
    {
        "train": _smcalflow_file("train", "2beb5fd51056999051081300aea33fdf228378fa214f915f6167cb4924e23d28", 133_584),
        "dev": _smcalflow_file("valid", "934630242caadae80a0702e940f09ccec9f9f94422a842df06e2c5b46cfbd0d8", 14_751),
    },
    _parse_smcalflow,
)
BUILT_IN: dict[str, Dataset] = {"demo": Demo(), "break": BREAK, "mtop": MTOP, "smcalflow": SMCALFLOW}
