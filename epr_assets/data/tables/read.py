"""Reads a file of any format into a table, and names the cause of whatever goes wrong."""

import gzip
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from epr_assets.data.tables import table as limits
from epr_assets.data.tables.columns import Column, listed, match_columns
from epr_assets.data.tables.delimited import read_delimited
from epr_assets.data.tables.table import EMPTY, Number, Record, Table, check_size, is_blank
from epr_assets.errors import EprError

_JSON_SHAPE = 'Write an array of objects, or one object a line, such as {"input": "...", "output": "..."}.'
_NO_OBJECT = f'is not a JSON object. {_JSON_SHAPE} For a chat, write {{"messages": [...]}}.'
_CONTENT = re.compile(r"\S")
# After a double quote, a fence may be part of a cell.
_FENCE = re.compile(r'(?P<above>(?:[^"\n]*+\n){0,30}?) *+(?:```+|~~~) *+[\w-]*+ *+\r?\n')


def read_columns(path: Path, columns: Sequence[Column]) -> list[dict[str, str]]:
    """Return each row's wanted cells as text, keyed by their roles."""
    table = load_table(path, columns)
    names = match_columns(table, columns)
    return [{role: record.text(name) for role, name in names.items()} for record in table.records]


def load_table(path: Path, columns: Sequence[Column]) -> Table:
    """Read all the columns of a file. `columns` only help to find its header, its delimiter and its sheet."""
    with naming_faults(path):
        table = _load(path, columns)
        if is_blank(table.header):
            raise EprError(EMPTY)
        if not table.records:
            raise EprError("it has column names but no rows. Add at least one row.")
        return table


@contextmanager
def naming_faults(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong in reading a file into an EprError that names the file."""
    try:
        yield
    except EprError as error:
        raise EprError(f"{path}: {error}") from error
    except FileNotFoundError as error:
        raise EprError(f"{path}: there is no such file. Check the path.") from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise EprError(f"{path}: it is cut off or is not a gzip file. Copy or compress it again.") from error
    except OSError as error:
        raise EprError(f"{path}: it cannot be read ({error.strerror}). Check the path and its permissions.") from error
    except MemoryError as error:
        raise EprError(f"{path}: it does not fit in this machine's memory. Keep fewer rows or columns.") from error
    except RecursionError as error:
        raise EprError(f"{path}: its values are nested too deeply. Store them as text.") from error


@contextmanager
def reading_text(path: Path) -> Iterator[str]:
    """Give the text of a UTF-8 file, unpacked if it is a `.gz`. A Markdown fence around it explains any refusal."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        if isinstance(file, gzip.GzipFile):
            # Seeking unpacks the file without keeping it.
            check_size(size=file.seek(limits.MAX_FILE_BYTES + 1))
            file.rewind()
        try:
            text = file.read().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise EprError(
                f'line {line} is not UTF-8 text. Save the file as UTF-8 (in Excel, "CSV UTF-8") or as .xlsx.'
            ) from error
    try:
        yield text
    except EprError as error:
        if not (fence := _FENCE.match(text)):
            raise
        line = fence["above"].count("\n") + 1
        raise EprError(f"line {line} is a Markdown code fence. Delete the fence, and any text outside it.") from error


def _load(path: Path, columns: Sequence[Column]) -> Table:
    size = path.stat().st_size
    if not path.is_file():
        raise EprError(f"it is a {'folder' if path.is_dir() else 'pipe or device'}. Give the path of a saved file.")
    if size == 0:
        raise EprError(EMPTY)
    check_size(size=size)
    name = path.name.lower()
    if name.endswith(".xlsx"):
        from epr_assets.data.tables.workbook import read_workbook

        return read_workbook(path, columns)
    if name.endswith(".parquet"):
        from epr_assets.data.tables.parquet import read_parquet

        return read_parquet(path)
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson"):
        raise EprError(
            "its name shows no format that is read. Save it as .csv, .tsv, .json, .jsonl, .parquet or .xlsx."
        )
    with reading_text(path) as text:
        if "json" in suffix:
            return _read_json(str(path), text, one_a_line=suffix != ".json")
        return read_delimited(str(path), text, columns, usual_delimiter="," if suffix == ".csv" else "\t")


def _read_json(name: str, text: str, one_a_line: bool) -> Table:
    """Read an array or JSON Lines under either suffix, because exporters often name JSON Lines `.json`."""
    # Counting the lines that open an object refuses too many rows long before parsing them would.
    check_size(rows=text.count("\n{") + text.startswith("{"))
    is_array = text.startswith("[", _skip_space(text, 0))
    unit = "record" if is_array else "line"
    source = f"{name}: {unit}"
    header: dict[str, object] = {}
    records, count, tools = [], 0, None
    for count, (line, cells) in enumerate(_json_items(text) if is_array else _json_lines(text), 1):
        if not isinstance(cells, dict):
            raise EprError(f"{unit} {line} {_NO_OBJECT}")
        header.update(cells)
        check_size(rows=count, columns=len(header))
        # A log repeats its tools in every row, where their copies would take most of the memory.
        if isinstance(cells.get("tools"), list):
            tools = cells["tools"] = tools if cells["tools"] == tools else cells["tools"]
        if not is_blank(cells.values()):
            records.append(Record(line, cells, source))
    if count == 1 and not (is_array or one_a_line):
        # Read as one record, a table stored column by column would pass for a single example.
        raise EprError(f"it holds one object, not a list of rows. {_JSON_SHAPE}")
    return Table(name, list(header), records, {"blank": count - len(records)})


def _json_lines(text: str) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value with the line on which it starts."""
    line, start, end = 1, 0, 0
    while (following := _skip_space(text, end)) < len(text):
        line += text.count("\n", start, following)
        start = following
        value, end = _decode(text, start)
        yield line, value


def _json_items(text: str) -> Iterator[tuple[int, Any]]:
    """Yield an array's items with their numbers, one by one, so that too many are refused before memory is full."""
    opening = _skip_space(text, 0)
    at, number = _skip_space(text, opening + 1), 0
    while not text.startswith("]", at):
        if number and not text.startswith(",", at):
            raise _invalid_json(text, at, "Expecting ',' delimiter")
        value, end = _decode(text, _skip_space(text, at + 1) if number else at)
        number += 1
        at = _skip_space(text, end)
        yield number, value
    if _skip_space(text, at + 1) < len(text):
        raise EprError(f"line {_line_at(text, opening)} {_NO_OBJECT}")


def _decode(text: str, start: int) -> tuple[Any, int]:
    """Return the JSON value at a position, and the position after it."""
    try:
        return _DECODER.raw_decode(text, start)
    except ValueError as error:
        # The decoder notices half a record only on the next line, so the record's first line is the one to name.
        raise _invalid_json(text, start, re.sub(r"( starting)? at$", "", str(error).partition(": ")[0])) from error
    except KeyError as error:
        raise EprError(
            f"the JSON that starts on line {_line_at(text, start)} has the key {listed(error.args)} twice. Remove one."
        ) from error


def _invalid_json(text: str, at: int, cause: str) -> EprError:
    return EprError(
        f"line {_line_at(text, at)} is not valid JSON ({cause}). "
        "Correct it or, if the file was cut off, export it again."
    )


def _line_at(text: str, at: int) -> int:
    return text.count("\n", 0, at) + 1


def _skip_space(text: str, at: int) -> int:
    content = _CONTENT.search(text, at)
    return content.start() if content else len(text)


def _json_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    value = dict(pairs)
    if len(value) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return value


# pandas writes NaN for a missing value.
_DECODER = json.JSONDecoder(parse_float=Number, parse_constant=lambda _: None, object_pairs_hook=_json_object)
