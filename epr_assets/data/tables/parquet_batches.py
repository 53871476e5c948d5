"""A Parquet file stores a repeated value once, so its rows are measured here before their text is written out."""

from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from epr_assets.data.tables import limits

BATCH_ROWS = 1024
# Arrow copies a row group's dictionaries for each batch, so a group that keeps them is read in only a few batches.
DICTIONARY_BATCHES = 8
LARGEST_ROWS_PER_BATCH = 10
ORDINARY_COMPRESSION = 30
# A text takes 4 bytes for its length, apart from its characters.
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8, "BYTE_ARRAY": 4}


def check_size(stream: IO[bytes], metadata: pq.FileMetaData) -> None:
    """Refuse a file that is past a limit, by what its footer declares and then by what its rows hold."""
    limits.check_rows(metadata.num_rows)
    limits.check_columns(metadata.num_columns)
    total = 0
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        size = sum(_declared_bytes(group.column(at), metadata.schema.column(at)) for at in range(group.num_columns))
        limits.check_row_bytes(size // max(group.num_rows, 1), "a record")
        limits.check_bytes(total := total + size)
    total = 0
    for batch in small_batches(stream, metadata):
        limits.check_bytes(total := total + sum(map(_unpacked_bytes, batch.columns)))


def small_batches(stream: IO[bytes], metadata: pq.FileMetaData) -> Iterator[pa.RecordBatch]:
    """Yield all the rows, in batches that are each within the limit for one row once their text is written out."""
    first = 1
    for index in range(metadata.num_row_groups):
        for batch in _group_batches(stream, metadata, index):
            yield from _split(batch, first)
            first += batch.num_rows


def _group_batches(stream: IO[bytes], metadata: pq.FileMetaData, index: int) -> Iterator[pa.RecordBatch]:
    """Read one row group, leaving its repeated texts in their dictionaries if they could fill the memory."""
    group = metadata.row_group(index)
    in_dictionary, eager, in_lists = [], [], False
    for at in range(group.num_columns):
        chunk, column = group.column(at), metadata.schema.column(at)
        # Arrow can keep neither shared prefixes nor JSON in a dictionary, and writes them out as it reads.
        if "DELTA_BYTE_ARRAY" in chunk.encodings or column.logical_type.type == "JSON":
            eager.append(chunk)
        elif chunk.physical_type == "BYTE_ARRAY" and any("DICTIONARY" in name for name in chunk.encodings):
            in_dictionary.append(chunk.path_in_schema)
            in_lists |= column.max_repetition_level > 0
    file = pq.ParquetFile(stream, metadata=metadata, read_dictionary=in_dictionary)
    rows = max(BATCH_ROWS, group.num_rows // DICTIONARY_BATCHES + 1)
    # Dictionaries take several times the memory where texts do not repeat, so they are kept only when needed.
    if not in_lists and all(map(_repeats_are_short, islice(file.iter_batches(1, [index], in_dictionary), 1))):
        file, rows = pq.ParquetFile(stream, metadata=metadata), BATCH_ROWS
    yield from file.iter_batches(min(rows, _safe_rows(eager)) if eager else rows, [index])


def _repeats_are_short(first_row: pa.RecordBatch) -> bool:
    """Say whether a batch of the longest texts in the dictionaries, which come with the first row, would be small."""
    longest = [
        pc.max(pc.binary_length(column.dictionary)).as_py() if isinstance(column, pa.DictionaryArray) else None
        for column in first_row.columns
    ]
    return (
        None not in longest and sum(filter(None, longest)) * BATCH_ROWS <= LARGEST_ROWS_PER_BATCH * limits.MAX_ROW_BYTES
    )


def _declared_bytes(chunk: Any, column: Any) -> int:
    width = _VALUE_BYTES.get(chunk.physical_type, column.length)
    if column.max_repetition_level:
        width = max(width, 4)  # Decoding takes this much to tell which list an item is in.
    return int(max(chunk.total_uncompressed_size, chunk.num_values * width))


def _safe_rows(eager: list[Any]) -> int:
    """Return how many rows would fit in memory even if each value were as long as its whole column."""
    room = limits.MAX_ROW_BYTES + ORDINARY_COMPRESSION * sum(chunk.total_compressed_size for chunk in eager)
    longest = sum(chunk.total_uncompressed_size for chunk in eager)
    return int(max(1, min(room, limits.MAX_FILE_BYTES) // max(longest, 1)))


def _split(batch: pa.RecordBatch, first: int) -> Iterator[pa.RecordBatch]:
    size = sum(map(_unpacked_bytes, batch.columns))
    if size > limits.MAX_ROW_BYTES and batch.num_rows > 1:
        half = batch.num_rows // 2
        yield from _split(batch.slice(0, half), first)
        yield from _split(batch.slice(half), first + half)
    else:
        limits.check_row_bytes(size, f"record {first}")
        yield batch


def _unpacked_bytes(values: Any) -> int:
    """Count the bytes that the values take once each repetition is written out, and at least one for each value."""
    if isinstance(values, pa.ExtensionArray):
        return _unpacked_bytes(values.storage)
    if isinstance(values, pa.DictionaryArray):
        return len(values) + (pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)
    if isinstance(values, pa.StructArray):
        fields = enumerate(values.type)
        return sum(len(field.name) * len(values) + _unpacked_bytes(values.field(at)) for at, field in fields)
    if isinstance(values, pa.MapArray):
        start, stop = values.offsets[0].as_py(), values.offsets[-1].as_py()
        return len(values) + _unpacked_bytes(values.values.slice(start, stop - start))
    if pa.types.is_nested(values.type):
        return len(values) + _unpacked_bytes(values.flatten())
    if values.type in (pa.string_view(), pa.binary_view()):
        values = values.cast(pa.large_binary())  # A slice of views would count the buffers of the whole column.
    return int(max(values.nbytes, len(values)))
