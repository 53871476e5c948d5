"""This module finds the row of column names, which may stand under a title or be missing."""

import re
from collections.abc import Iterable, Sequence
from itertools import dropwhile, islice, takewhile
from statistics import mode, multimode
from typing import NamedTuple

from epr_assets.data.tables.columns import TWO_COLUMNS, Column, comparable, listed, match_columns, wants_examples
from epr_assets.data.tables.table import is_blank
from epr_assets.errors import EprError

SEARCHED_ROWS = 30
_BY_NUMBER = "name the columns by number, as in --input 1 --output 2 (in epr.toml, input = 1 and output = 2)"
# A name is seldom a number, a sentence or a piece of code.
_UNLIKE_A_NAME = re.compile(r"\A[-+]?\d+(\.\d+)?\Z|\S\s+\S+\s+\S|[.?!;。]\Z|[={}]")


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


def reads_like_data(name: str) -> bool:
    return bool(_UNLIKE_A_NAME.search(name.strip()))


def is_headerless(columns: Sequence[Column]) -> bool:
    return any(column.numbered for column in columns)


def numbered_header(first: Row, width: int) -> Row:
    """Make up the header of a table that has none. It stands just above the first row, and counts the columns."""
    return Row(first.line - 1, [str(number) for number in range(1, width + 1)])


def find_header(top: Sequence[Row], columns: Sequence[Column]) -> Row:
    """Return the first row that names the columns, or else the first full row, whose names a message can list."""
    if is_headerless(columns):
        return numbered_header(top[0], max(len(row.cells) for row in top))
    for row in top:
        if names_columns(row, columns):
            return row
    usual = min(multimode(row.filled for row in top if row.filled > 1), default=1)
    return next(row for row in top if row.filled >= usual)


def match_header(top: Sequence[Row], header: Row, columns: Sequence[Column], unit: str) -> dict[str, int]:
    """Return each role's position, or refuse with the likeliest reason why the header does not give it."""
    named = any(column.matches(cell) for column in columns for cell in header.cells)
    if not named and wants_examples(columns):
        _refuse_other_shapes(top, header, unit)
    try:
        positions = match_columns(header.cells, columns)
    except EprError as error:
        if named or header.filled < 2 or not wants_examples(columns):
            raise
        raise EprError(f"{error} If it has no header, {_BY_NUMBER}.") from error
    _check_title(top, header, unit)
    if is_headerless(columns):
        _check_first_row_is_data(top[0], columns, unit)
    return positions


def _refuse_other_shapes(top: Sequence[Row], header: Row, unit: str) -> None:
    if header.filled < 2:
        return
    widths = [len(row.cells) for row in top if row.filled]
    usual = mode(widths)
    # Lines of free text fall into cells wherever they happen to have a comma.
    if unit == "line" and len(widths) > 3 and (usual == 1 or widths.count(usual) <= len(widths) / 2):
        raise EprError(f"its lines are not divided into the same columns. {TWO_COLUMNS}")
    below = {(at, cell) for row in top if row.line > header.line for at, cell in enumerate(row.cells) if cell.strip()}
    recurs = not below.isdisjoint(enumerate(header.cells))
    if recurs or any(map(reads_like_data, header.cells)):
        raise EprError(
            f"its header seems to be missing, because {unit} {header.line} reads like an example: "
            f"{listed(header.cells)}. Put a row of column names above it, or {_BY_NUMBER}. "
            f"Only if that {unit} is no example, give its cells as the names."
        )


def _check_first_row_is_data(first: Row, columns: Sequence[Column], unit: str) -> None:
    cells = set(map(comparable, first.cells))
    if all(cells.intersection(column.aliases) for column in columns if column.role in ("input", "output")):
        raise EprError(
            f"{unit} {first.line} has column names, {listed(first.cells)}, but numbers are for a file with no header. "
            f"Give the names instead, or delete that {unit}."
        )


def _check_title(top: Sequence[Row], header: Row, unit: str) -> None:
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
