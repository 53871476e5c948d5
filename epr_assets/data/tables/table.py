"""The table that every file format is read into, and the limits on its size."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from epr_assets.errors import EprError

MAX_FILE_BYTES = 1_000_000_000
MAX_ROWS = 2_000_000
MAX_COLUMNS = 100_000
MAX_CELL_CHARACTERS = 100_000
EMPTY = "it is empty. Fill in the column names and at least one row."
_SURROGATE = re.compile("[\ud800-\udfff]")


class Number(float):
    """A JSON number that remembers its spelling, so that `1.10` is not learnt as `1.1`."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


class Record(NamedTuple):
    """A row of a table. Its cells are keyed by column name, and hold text or, from JSON and Parquet, any value."""

    line: int
    cells: dict[str, Any]
    source: str
    """The words before the line's number in a message, such as "faq.csv: line"."""

    @property
    def place(self) -> str:
        return f"{self.source} {self.line}"

    def text(self, column: str | None) -> str:
        """Return a cell as text, within the limit for a cell. No column, like a missing cell, gives an empty text."""
        value = None if column is None else self.cells.get(column)
        if value is None:
            return ""
        if isinstance(value, bytes):
            raise EprError(f"{self.place} holds binary data in the column {column!r}. Export the column as strings.")
        text = as_text(value).replace("\r\n", "\n")
        self.check(text)
        return text

    def check(self, text: str) -> None:
        """Refuse a text of this row that is too long, or that UTF-8 cannot store."""
        if len(text) > MAX_CELL_CHARACTERS:
            raise EprError(
                f"{self.place} has a text of {len(text):,} characters, and the limit is {MAX_CELL_CHARACTERS:,}. "
                "Shorten it or remove the row."
            )
        if has_half_character(text):
            raise EprError(f"{self.place} has half of a character (a lone \\ud800 to \\udfff escape). Remove it.")


@dataclass(frozen=True)
class Table:
    """All the columns of a source, and its rows that are not blank. `name` stands for it in messages."""

    name: str
    header: list[str]
    records: list[Record]
    left_out: Mapping[str, int]
    """The number of rows that are not among the records, for each reason, such as "blank"."""
    header_doubt: str = ""
    """Advice for when no column is found by name, because the header may be the first example."""
    pads_with_nulls: bool = False
    """Parquet gives each object all the keys that any object in its column has."""


def as_text(value: object) -> str:
    """Return a text as it is, and any other value as JSON."""
    try:
        return value if isinstance(value, str) else _spell(value)
    except RecursionError as error:
        raise EprError("A cell's values are nested too deeply. Store them as text.") from error


def _spell(value: object) -> str:
    if isinstance(value, Number):
        return value.spelling
    if isinstance(value, list):
        return "[" + ", ".join(map(_spell, value)) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_spell(key)}: {_spell(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False, default=str)


def is_blank(cells: Iterable[object]) -> bool:
    return not any(cell.strip() if isinstance(cell, str) else cell is not None for cell in cells)


def has_half_character(text: str) -> bool:
    return not text.isascii() and bool(_SURROGATE.search(text))


def check_size(*, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    """Refuse a table that is past a limit. `size` is in bytes once unpacked, as a small file can hold a lot."""
    if size > MAX_FILE_BYTES:
        raise EprError(f"it unpacks to more than {MAX_FILE_BYTES:,} bytes, the limit. Keep fewer rows or columns.")
    if rows > MAX_ROWS:
        raise EprError(f"it has more than {MAX_ROWS:,} rows, the limit. Keep a sample of them.")
    if columns > MAX_COLUMNS:
        raise EprError(f"it has more than {MAX_COLUMNS:,} columns, the limit. Keep only those that you need.")
