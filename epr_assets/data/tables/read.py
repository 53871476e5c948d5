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

__all__ = ["Column", "load_table", "naming_faults", "read_columns", "reading_text"]

_JSON_SHAPE = 'Write an array of objects, or one object a line, such as {"input": "...", "output": "..."}.'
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
    rows, unit = list(_json_values(text)), "line"
    if len(rows) == 1 and isinstance(rows[0][1], list):
        rows, unit = list(enumerate(rows[0][1], 1)), "record"
    elif len(rows) == 1 and not one_a_line:
        # Read as one record, a table stored column by column would pass for a single example.
        raise EprError(f"it holds one object, not a list of rows. {_JSON_SHAPE}")
    header: dict[str, object] = {}
    for line, cells in rows:
        if not isinstance(cells, dict):
            raise EprError(
                f'{unit} {line} is not a JSON object. {_JSON_SHAPE} For a chat, write {{"messages": [...]}}.'
            )
        header.update(cells)
    check_size(rows=len(rows), columns=len(header))
    source = f"{name}: {unit}"
    records = [Record(line, cells, source) for line, cells in rows if not is_blank(cells.values())]
    return Table(name, list(header), records, {"blank": len(rows) - len(records)})


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value with the line on which it starts. pandas writes NaN for a missing value."""
    decoder = json.JSONDecoder(parse_float=Number, parse_constant=lambda _: None, object_pairs_hook=_json_object)
    line, start, end, count, tools = 1, 0, 0, 0, list[object]()
    while content := _CONTENT.search(text, end):
        line, start = line + text.count("\n", start, content.start()), content.start()
        check_size(rows=(count := count + 1))
        try:
            value, end = decoder.raw_decode(text, start)
        except ValueError as error:
            # The decoder notices half a JSON Lines record only on the next line, so its own line is the one to name.
            line = getattr(error, "lineno", line) if content[0] == "[" else line
            cause = re.sub(r"( starting)? at$", "", str(error).partition(": ")[0])
            raise EprError(
                f"line {line} is not valid JSON ({cause}). Correct it or, if the file was cut off, export it again."
            ) from error
        except KeyError as error:
            twice = listed(error.args)
            raise EprError(f"the JSON that starts on line {line} has the key {twice} twice. Remove one.") from error
        # A log repeats its tools in every row, where their copies would take most of the memory.
        if isinstance(value, dict) and isinstance(value.get("tools"), list):
            tools = value["tools"] = tools if value["tools"] == tools else value["tools"]
        yield line, value


def _json_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    value = dict(pairs)
    if len(value) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return value
