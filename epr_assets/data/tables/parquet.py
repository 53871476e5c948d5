"""Reads a Parquet file. Plain values become text, and a Hugging Face `ClassLabel` becomes its name."""

import json
from itertools import cycle
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from epr_assets.data.tables.table import Record, Table, check_size, is_blank
from epr_assets.errors import EprError


def read_parquet(path: Path) -> Table:
    with path.open("rb") as stream:
        try:
            table = _read_within_limits(stream)
            features = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
            columns = [
                _with_class_names(column, features.get("features", {}).get(name)) or _values(column)
                for name, column in zip(table.column_names, table.columns, strict=True)
            ]
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise EprError("it is cut off, damaged or not a Parquet file. Copy or export it again.") from error
    header = table.column_names
    source = f"{path}: record"
    rows = enumerate(zip(*columns, strict=True), 1)
    records = [Record(line, dict(zip(header, row, strict=True)), source) for line, row in rows if not is_blank(row)]
    return Table(str(path), header, records, {"blank": table.num_rows - len(records)}, pads_with_nulls=True)


def _read_within_limits(stream: IO[bytes]) -> pa.Table:
    """Read the file once its size is known. A repeated text is stored once, so it is measured before it is copied."""
    footer = pq.read_metadata(stream)
    groups = map(footer.row_group, range(footer.num_row_groups))
    chunks = [group.column(at) for group in groups for at in range(footer.num_columns)]
    widths = cycle(max(footer.schema.column(at).length, 1) for at in range(footer.num_columns))
    size = sum(max(chunk.total_uncompressed_size, chunk.num_values * next(widths)) for chunk in chunks)
    check_size(size=size, rows=footer.num_rows, columns=footer.num_columns)
    # Arrow cannot read shared prefixes into a dictionary.
    texts = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
    texts -= {chunk.path_in_schema for chunk in chunks if "DELTA_BYTE_ARRAY" in chunk.encodings}
    file = pq.ParquetFile(stream, metadata=footer, read_dictionary=list(texts))
    parts = (column for at in range(footer.num_row_groups) for column in file.read_row_group(at).columns)
    check_size(size=sum(_unpacked_bytes(values) for part in parts for values in part.chunks))
    return pq.ParquetFile(stream, metadata=footer).read()


def _unpacked_bytes(values: Any) -> int:
    if isinstance(values, pa.DictionaryArray):
        return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)
    if isinstance(values, pa.StructArray):
        return sum(map(_unpacked_bytes, values.flatten()))
    return _unpacked_bytes(values.values) if pa.types.is_nested(values.type) else int(values.nbytes)


def _values(column: pa.ChunkedArray) -> list[Any]:
    """Return a column's cells as text, with None for NaN. Lists, structs and bytes stay as they are."""
    try:
        return list(pc.if_else(column.is_null(nan_is_null=True), None, column.cast(pa.large_string())).to_pylist())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return list(column.to_pylist())


def _with_class_names(column: pa.ChunkedArray, feature: Any) -> list[Any]:
    """Return a column of class numbers, or of lists of them, as names; any other column gives an empty list."""
    feature = feature[0] if isinstance(feature, list) and feature else feature
    feature = feature.get("feature", feature) if isinstance(feature, dict) else None
    if not isinstance(feature, dict) or feature.get("_type") != "ClassLabel":
        return []
    # Unlabelled rows have the number -1.
    names = {-1: None} | dict(enumerate(feature.get("names") or ()))
    return [
        [names.get(item, item) for item in cell] if isinstance(cell, list) else names.get(cell, cell)
        for cell in column.to_pylist()
    ]
