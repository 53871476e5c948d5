"""Atomic writes, checksums, and the JSON and Parquet files that the project stores.

A kill or a full disk leaves the old state or the new one. Every JSON file names its format.
"""

import json
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from epr_assets import hashing
from epr_assets.errors import EprError

FORMAT = 2
"""This is the version of every stored format."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path beside `path`, which takes its place once the block has ended well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")
    discarded = draft.with_suffix(".old")
    try:
        yield draft
        if path.is_dir():
            path.rename(discarded)
        draft.replace(path)
    finally:
        remove(draft)
        remove(discarded)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def checksums(folder: Path) -> dict[str, str]:
    found = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): hashing.file_digest(path) for path in found}


def first_damaged(folder: Path, expected: Mapping[str, str]) -> Path | None:
    for name, checksum in expected.items():
        if not (folder / name).is_file() or hashing.file_digest(folder / name) != checksum:
            return folder / name
    return None


def write_json(path: Path, content: Mapping[str, object]) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps({"format": FORMAT, **content}, indent=1), encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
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
