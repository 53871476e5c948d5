"""Atomic writes, checksums, and the JSON and Parquet files that the project stores.

A kill or a full disk leaves the old state or the new one. Every JSON file names its format.
"""

import glob
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from epr_assets import hashing
from epr_assets.errors import EprError

FORMAT = 3
"""The version of every stored format. `migrate` upgrades earlier ones."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft's path beside `path`. The draft, a file or a folder, replaces `path` if the block succeeds.

    No portable call swaps two folders, so the old one steps aside first. It returns if the second rename fails.
    After a kill between the two, `surviving` finds it, and the next replacement puts it back.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")
    _settle(path)
    try:
        yield draft
        if path.exists():
            _flush(draft)
        if path.is_dir():
            path.rename(_aside(path))
        draft.replace(path)
    finally:
        _settle(path)
        remove(draft)


def surviving(folder: Path) -> Path:
    """Return the folder, or its last complete copy if a kill interrupted its replacement."""
    real = folder.resolve()
    return _aside(real) if not real.exists() and _aside(real).is_dir() else folder


def remove_drafts(path: Path) -> None:
    """Remove the drafts of `path` that killed processes left. Nobody else may be writing `path`."""
    for draft in path.parent.glob(f".{glob.escape(path.name)}.*.draft"):
        remove(draft)


def _aside(path: Path) -> Path:
    return path.with_name(f".{path.name}.old")


def _settle(path: Path) -> None:
    """Put a folder that stepped aside back, or remove it if its replacement arrived."""
    if _aside(path).is_dir():
        if path.exists():
            shutil.rmtree(_aside(path), ignore_errors=True)
        else:
            _aside(path).rename(path)


def _flush(draft: Path) -> None:
    """Write a draft to the disk. A power cut could otherwise keep the rename and lose the contents."""
    for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
        descriptor = os.open(file, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def checksums(folder: Path) -> dict[str, str]:
    found = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): hashing.file_digest(path) for path in found}


def first_damaged(folder: Path, expected: Mapping[str, str]) -> Path | None:
    """Return the first file that is missing or has another checksum than expected."""
    for name, checksum in expected.items():
        if not (folder / name).is_file() or hashing.file_digest(folder / name) != checksum:
            return folder / name
    return None


def write_json(path: Path, content: Mapping[str, object]) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps({"format": FORMAT, **content}, indent=1), encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """Read what `write_json` wrote, without its format. A later release's format is refused."""
    content = json.loads(path.read_text(encoding="utf-8"))
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise ValueError(f"{path} names no format")
    check_format(content.pop("format"), path)
    return content


def check_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise EprError(f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade EPR Assets.")


def write_rows(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    import pandas as pd

    pd.DataFrame(list(rows)).to_parquet(path, index=False)


def read_rows(path: Path, columns: list[str] | None = None) -> list[dict[str, Any]]:
    import pyarrow.parquet as pq

    rows: list[dict[str, Any]] = pq.ParquetFile(path).read(columns).to_pylist()
    return rows
