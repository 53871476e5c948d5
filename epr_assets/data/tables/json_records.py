"""This module reads JSON records: an array of objects, or one object after another as in JSON Lines."""

import json
from collections.abc import Iterator, Sequence
from typing import TextIO

from epr_assets.data.tables.columns import Column, match_columns
from epr_assets.data.tables.json_cursor import SHAPE, Cursor, Number
from epr_assets.data.tables.limits import check_characters, check_columns, check_rows
from epr_assets.data.tables.table import EMPTY, TOOL_ROLES, Table, build_table, is_blank
from epr_assets.errors import EprError

_CHAT_SHAPE = 'For a chat, write {"messages": [...]}.'


def read_json(text: TextIO, columns: Sequence[Column], *, one_a_line: bool) -> Table:
    """Either layout is read under either suffix, because exporters often name JSON Lines `.json`."""
    unit = "record" if Cursor(text).peek() == "[" else "line"
    # This first reading keeps only the keys, so a file that is past a limit is refused before it fills the memory.
    names: dict[str, None] = {}
    count = 0
    for count, (_, record) in enumerate(_records(text, unit), 1):
        check_rows(count)
        names |= dict.fromkeys(record)
        check_columns(len(names))
    if count == 1 and unit == "line" and not one_a_line:
        # Read as one record, a table stored column by column would pass for a single example.
        raise EprError(f"it holds one object, not a list of rows. {SHAPE}")
    header = list(names)
    if is_blank(header):
        raise EprError(EMPTY)
    positions = match_columns(header, columns)
    keys = [header[at] for at in positions.values()]
    records = _spelling_once(_records(text, unit), [header[at] for role, at in positions.items() if role in TOOL_ROLES])
    body = ((number, _cells(record, keys, f"{unit} {number}")) for number, record in records)
    return build_table(header, positions, body, unit)


def _records(text: TextIO, unit: str) -> Iterator[tuple[int, dict[str, object]]]:
    """Yield each object with its number, which is its place in the array or else the line on which it starts."""
    cursor = Cursor(text)
    for number, value in enumerate(_array_items(cursor), 1) if unit == "record" else _top_values(cursor):
        if not isinstance(value, dict):
            raise EprError(f"{unit} {number} is not a JSON object. {SHAPE} {_CHAT_SHAPE}")
        yield number, value


def _spelling_once(
    records: Iterator[tuple[int, dict[str, object]]], keys: Sequence[str]
) -> Iterator[tuple[int, dict[str, object]]]:
    """A log repeats its tools in every row. Rows share one text of them, which saves most of the time and memory."""
    last: dict[str, tuple[object, str]] = dict.fromkeys(keys, (None, ""))
    for number, record in records:
        for key in keys:
            if record.get(key) != last[key][0]:
                last[key] = record.get(key), _cell(record.get(key))
            record[key] = last[key][1]
        yield number, record


def _top_values(cursor: Cursor) -> Iterator[tuple[int, object]]:
    while cursor.peek():
        yield cursor.line, cursor.value(in_array=False)


def _array_items(cursor: Cursor) -> Iterator[object]:
    cursor.take("[")
    first_line = cursor.line
    if not cursor.take("]"):
        yield cursor.value(in_array=True)
        while cursor.take(","):
            yield cursor.value(in_array=True)
        if not cursor.take("]"):
            raise cursor.invalid("Expecting ',' delimiter")
    if any(_top_values(cursor)):
        raise EprError(f"line {first_line} is not a JSON object. {SHAPE} {_CHAT_SHAPE}")


def _cells(record: dict[str, object], keys: list[str], place: str) -> list[str] | None:
    if is_blank(map(_cell, record.values())):
        return None
    cells = [_cell(record.get(key)) for key in keys]
    for cell in cells:
        check_characters(cell, place)
    return cells


def _cell(value: object) -> str:
    if value is None:
        return ""
    return str(value) if isinstance(value, str) else _spell(value)


def _spell(value: object) -> str:
    """Write a value as JSON. `json.dumps` would put quotes around a `Number`."""
    if isinstance(value, Number):
        return str(value)
    if isinstance(value, list):
        return "[" + ", ".join(map(_spell, value)) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_spell(key)}: {_spell(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
