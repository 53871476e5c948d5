"""This module finds the row of column names, which may stand under a title."""

from collections.abc import Iterable, Sequence
from itertools import dropwhile, islice, takewhile
from statistics import multimode
from typing import NamedTuple

from epr_assets.data.tables.columns import Column
from epr_assets.data.tables.table import is_blank
from epr_assets.errors import EprError

SEARCHED_ROWS = 30


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def top_rows(rows: Iterable[Row]) -> list[Row]:
    """Return the rows among which the header is looked for."""
    return list(islice(dropwhile(lambda row: is_blank(row.cells), rows), SEARCHED_ROWS))


def names_columns(row: Row, columns: Sequence[Column]) -> bool:
    """Say whether the row names every required column, and at least one column."""
    found = [column for column in columns if any(map(column.matches, row.cells))]
    return bool(found) and all(column in found for column in columns if column.required)


def find_header(top: Sequence[Row], columns: Sequence[Column]) -> Row:
    """Return the first row that names the columns, or else the first full row, whose names a message can list."""
    for row in top:
        if names_columns(row, columns):
            return row
    usual = min(multimode(row.filled for row in top if row.filled > 1), default=1)
    return next(row for row in top if row.filled >= usual)


def check_title(top: Sequence[Row], header: Row, unit: str) -> None:
    """Refuse to pass over rows that may be the table itself: as full as the header, with no blank row between."""
    upwards = (row for row in reversed(top) if row.line < header.line)
    for row in takewhile(lambda row: row.filled, upwards):
        if row.filled >= max(header.filled, 2):
            raise EprError(
                f"{unit} {header.line} has the column names, but {unit} {row.line} looks like part of the table. "
                "Delete what stands above the names, or leave a blank row between."
            )


def check_not_repeated(header: Row, row: Row, unit: str) -> None:
    """Refuse the header as a row of data, which joining two files leaves behind."""
    if row.cells == header.cells and header.filled > 1:
        raise EprError(f"{unit} {row.line} repeats the column names. Delete that {unit}.")
