"""A public benchmark is read from a local copy, or else downloaded and checked."""

import csv
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from epr_assets.data.dataset import Dataset, Rows, Split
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
    """This is its path under EPR_DATA_DIR."""
    archive: Archive
    member: str
    """Its path in the archive ends in this."""
    official_rows: int


@dataclass(frozen=True)
class Benchmark(Dataset):
    name: str
    files: Mapping[Split, SplitFile]
    parse: Callable[[TextIO], Iterator[Example]]
    """It raises ValueError, naming the line, where the file is not in its makers' format."""
    dev_metric: str = "em"
    test_metric: str = "em"
    numbered_steps: bool = False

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
