"""A Parquet file stores a repeated value once, so its rows are measured here before their text is written out."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from epr_assets.data.tables import limits

# Arrow copies a row group's dictionaries for each batch, so a group is read in a few batches and no more.
BATCHES_PER_GROUP = 8
MIN_BATCH_ROWS = 1024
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
        group = metadata.row_group(index)
        in_dictionary, eager = [], []
        for at in range(group.num_columns):
            chunk = group.column(at)
            # Arrow can keep neither shared prefixes nor JSON in a dictionary, and writes them out as it reads.
            if "DELTA_BYTE_ARRAY" in chunk.encodings or metadata.schema.column(at).logical_type.type == "JSON":
                eager.append(chunk)
            elif chunk.has_dictionary_page or any("DICTIONARY" in encoding for encoding in chunk.encodings):
                in_dictionary.append(chunk.path_in_schema)
        file = pq.ParquetFile(stream, metadata=metadata, read_dictionary=in_dictionary)
        for batch in file.iter_batches(_batch_rows(group.num_rows, eager), row_groups=[index]):
            yield from _split(batch, first)
            first += batch.num_rows


def _declared_bytes(chunk: Any, column: Any) -> int:
    width = _VALUE_BYTES.get(chunk.physical_type, column.length)
    if column.max_repetition_level:
        width = max(width, 4)  # Decoding takes this much to tell which list an item is in.
    return int(max(chunk.total_uncompressed_size, chunk.num_values * width))


def _batch_rows(group_rows: int, eager: list[Any]) -> int:
    """Choose so few rows that they would fit in memory even if each eager value were as long as its whole column."""
    usual = max(MIN_BATCH_ROWS, group_rows // BATCHES_PER_GROUP + 1)
    if not eager:
        return usual
    room = limits.MAX_ROW_BYTES + ORDINARY_COMPRESSION * sum(chunk.total_compressed_size for chunk in eager)
    longest = sum(chunk.total_uncompressed_size for chunk in eager)
    return int(max(1, min(usual, min(room, limits.MAX_FILE_BYTES) // max(longest, 1))))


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
