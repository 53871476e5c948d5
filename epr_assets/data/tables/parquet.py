"""This module reads Parquet files, and turns their typed values into text."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from epr_assets.data.tables.columns import Column, match_columns
from epr_assets.data.tables.parquet_batches import check_size, small_batches
from epr_assets.data.tables.table import EMPTY, Table, build_table, is_blank
from epr_assets.errors import EprError


def read_parquet(path: Path, columns: Sequence[Column]) -> Table:
    with path.open("rb") as stream:
        try:
            file = pq.ParquetFile(stream)
            header = file.schema_arrow.names
            if is_blank(header):
                raise EprError(EMPTY)
            positions = match_columns(header, columns)
            check_size(stream, file.metadata)
            body = _body(small_batches(stream, file.metadata), list(positions.values()))
            return build_table(header, positions, body, "record")
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise EprError("it is cut off, damaged or not a Parquet file. Copy or export it again.") from error


def _body(batches: Iterable[pa.RecordBatch], positions: list[int]) -> Iterator[tuple[int, list[str] | None]]:
    number = 0
    for batch in batches:
        wanted = [_texts(batch.column(at), batch.schema.names[at]) for at in positions]
        for index in range(batch.num_rows):
            number += 1
            cells = [texts[index] for texts in wanted]
            blank = is_blank(cells) and all(_is_empty(column.slice(index, 1)) for column in batch.columns)
            yield number, None if blank else cells


def _texts(column: pa.Array, name: str) -> list[str]:
    if pa.types.is_nested(column.type):
        return [
            "" if item is None else json.dumps(item, ensure_ascii=False, default=str) for item in column.to_pylist()
        ]
    if isinstance(column, pa.DictionaryArray):
        column = column.dictionary_decode()
    try:
        texts = column.cast(pa.large_string())
    except pa.ArrowException as error:
        raise EprError(f"column {name!r} holds {column.type}, not text. Export it as strings.") from error
    return [text or "" for text in pc.if_else(column.is_null(nan_is_null=True), None, texts).to_pylist()]


def _is_empty(cell: pa.Array) -> bool:
    value = cell[0].as_py()
    return not value.strip() if isinstance(value, str) else bool(cell.is_null(nan_is_null=True)[0].as_py())
