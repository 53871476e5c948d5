"""Rows are stored as Parquet."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


def write_rows(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    import pandas as pd

    pd.DataFrame(list(rows)).to_parquet(path, index=False)


def read_rows(path: Path, columns: list[str] | None = None) -> list[dict[str, Any]]:
    import pyarrow.parquet as pq

    rows: list[dict[str, Any]] = pq.ParquetFile(path).read(columns).to_pylist()
    return rows
