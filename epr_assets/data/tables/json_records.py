"""JSON records: an array of objects, or one object after another as in JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from epr_assets.data.tables.columns import Column, listed, match_columns
from epr_assets.data.tables.limits import check_rows
from epr_assets.data.tables.table import EMPTY, Table, build_table, is_blank
from epr_assets.errors import EprError

_SHAPE = 'Write an array of objects, or one object a line, such as {"input": "...", "output": "..."}.'
_CONTENT = re.compile(r"\S")
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Number(str):
    """A JSON number in its own spelling."""


def read_json(text: str, columns: Sequence[Column], *, one_a_line: bool) -> Table:
    """Either layout is read under either suffix, because exporters often name JSON Lines `.json`."""
    values, unit = list(_values(text)), "line"
    if len(values) == 1:
        document = values[0][1]
        if isinstance(document, list):
            check_rows(len(document))
            values, unit = list(enumerate(document, 1)), "record"
        elif isinstance(document, dict) and not one_a_line:
            # Read as one record, a table stored column by column would pass for a single example.
            raise EprError(f"it holds one object, not a list of rows. {_SHAPE}")
    records: list[tuple[int, dict[str, object]]] = []
    for line, value in values:
        if not isinstance(value, dict):
            raise EprError(f"{unit} {line} is not a JSON object. {_SHAPE}")
        records.append((line, value))
    header = list(dict.fromkeys(key for _, record in records for key in record))
    if is_blank(header):
        raise EprError(EMPTY)
    positions = match_columns(header, columns)
    keys = [header[at] for at in positions.values()]
    body = ((line, _cells(record, keys, f"{unit} {line}")) for line, record in records)
    return build_table(header, positions, body, unit)


def _values(text: str) -> Iterator[tuple[int, object]]:
    """Each top-level value, with the line on which it starts."""
    decoder = json.JSONDecoder(
        parse_int=_Number, parse_float=_Number, parse_constant=_Number, object_pairs_hook=_object
    )
    line, start, end, count = 1, 0, 0, 0
    while content := _CONTENT.search(text, end):
        line += text.count("\n", start, content.start())
        start = content.start()
        check_rows(count := count + 1)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # The decoder notices half a record only on the next line, so the record's own line is the one to name.
            raise EprError(
                f"line {error.lineno if content[0] == '[' else line} is not valid JSON "
                f"({error.msg.removesuffix(' at').removesuffix(' starting')}). "
                "Correct it or, if the file was cut off, export it again."
            ) from error
        except KeyError as error:
            raise EprError(
                f"an object in the JSON that starts on line {line} has the key {listed(error.args)} twice. Remove one."
            ) from error
        yield line, value


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return record


def _cells(record: dict[str, object], keys: list[str], place: str) -> list[str] | None:
    if is_blank(map(_cell, record.values())):
        return None
    cells = [_cell(record.get(key)) for key in keys]
    if any(map(_SURROGATE.search, cells)):
        raise EprError(f"{place} has half of a character (a lone \\ud800 to \\udfff escape). Complete or remove it.")
    return cells


def _cell(value: object) -> str:
    if value is None:
        return ""
    return str(value) if isinstance(value, str) else _spell(value)


def _spell(value: object) -> str:
    """Like json.dumps, which would put quotes around a `_Number`."""
    if isinstance(value, _Number):
        return str(value)
    if isinstance(value, list):
        return "[" + ", ".join(map(_spell, value)) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_spell(key)}: {_spell(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
