"""Finds the row of column names in a CSV file or a sheet. It may stand under a title, or be missing."""

import re
from collections.abc import Iterable, Sequence
from itertools import dropwhile, islice, takewhile
from statistics import mode, multimode
from typing import NamedTuple

from epr_assets.data.tables.columns import TWO_COLUMNS, Column, comparable, listed
from epr_assets.data.tables.table import Record, Table, is_blank
from epr_assets.errors import EprError

SEARCHED_ROWS = 30
NAMES_ALL = 2
_BY_NUMBER = "name the columns by number, as in --input 1 --output 2 (in epr.toml, input = 1 and output = 2)"
# A name is seldom a number, a sentence, a phrase in lower case or a piece of code.
_UNLIKE_A_NAME = re.compile(r"\A[-+]?\d+(\.\d+)?\Z|\A[a-z]\S*\s+\S+\s+\S|[.?!;。]\Z|[={}]")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def top_rows(rows: Iterable[Row]) -> list[Row]:
    """Return the rows among which the header is looked for."""
    return list(islice(dropwhile(lambda row: is_blank(row.cells), rows), SEARCHED_ROWS))


def header_fit(row: Row, columns: Sequence[Column]) -> int:
    """Rate a row as the header: `NAMES_ALL` for every required column, 1 for a flag's or one of chats, or else 0."""
    found = [column for column in columns if any(map(column.matches, row.cells))]
    if found and all(column in found for column in columns if column.required):
        return NAMES_ALL
    return any(column.name for column in found) or not {"messages", "conversations"}.isdisjoint(row.cells)


def reads_like_data(name: str) -> bool:
    return bool(_UNLIKE_A_NAME.search(name.strip()))


def is_headerless(columns: Sequence[Column]) -> bool:
    return any(isinstance(column.name, int) for column in columns)


def find_header(top: Sequence[Row], columns: Sequence[Column]) -> Row:
    """Return the first row that names the columns, or else the first full row, whose names a message can list.

    A table with no header gets one that counts its columns, just above its first row.
    """
    if is_headerless(columns):
        return Row(top[0].line - 1, [str(number + 1) for number in range(max(len(row.cells) for row in top))])
    if header_fit(best := max(top, key=lambda row: header_fit(row, columns)), columns):
        return best
    usual = min(multimode(row.filled for row in top if row.filled > 1), default=1)
    return next(row for row in top if row.filled >= usual)


def check_header(top: Sequence[Row], header: Row, columns: Sequence[Column], unit: str) -> str:
    """Refuse a header that would lose or invent a row. Return advice for the case that it names no wanted column."""
    # Rows as full as the header, with no blank row between, may be the table itself and not its title.
    for row in takewhile(lambda row: row.filled, (row for row in reversed(top) if row.line < header.line)):
        if row.filled >= max(header.filled, 2):
            raise EprError(
                f"{unit} {header.line} has the column names, but {unit} {row.line} looks like part of the table. "
                "Delete what stands above the names, or leave a blank row between."
            )
    first = set(map(comparable, top[0].cells))
    if is_headerless(columns) and all(first.intersection(column.aliases) for column in columns if column.aliases):
        raise EprError(
            f"{unit} {top[0].line} has column names, {listed(top[0].cells)}, but numbers are for a file with no "
            f"header. Give the names instead, or delete that {unit}."
        )
    named = any(column.matches(cell) for column in columns for cell in header.cells)
    if named or header.filled < 2 or not {"input", "output"} <= {column.role for column in columns}:
        return ""
    widths = [len(row.cells) for row in top if row.filled]
    # Lines of free text fall into cells wherever they happen to have a comma.
    if unit == "line" and len(widths) > 3 and (mode(widths) == 1 or widths.count(mode(widths)) <= len(widths) / 2):
        raise EprError(f"its lines are not divided into the same columns. {TWO_COLUMNS}")
    below = {(at, cell) for row in top if row.line > header.line for at, cell in enumerate(row.cells) if cell.strip()}
    if below.isdisjoint(enumerate(header.cells)) and not any(map(reads_like_data, header.cells)):
        return f" If it has no header, {_BY_NUMBER}."
    return (
        f" But its header seems to be missing, because {unit} {header.line} reads like an example. "
        f"If it is one, put a row of column names above it, or {_BY_NUMBER}."
    )


def table_under(header: Row, rows: Iterable[Row], name: str, unit: str, doubt: str, headed: bool) -> Table:
    """Make the table of the rows below a header."""
    names = [cell.strip() for cell in header.cells]
    source = f"{name}: {unit}"
    records, blank_rows = [], 0
    for line, cells in rows:
        # Joining two files leaves the second header behind as a row.
        if headed and cells == header.cells and header.filled > 1:
            raise EprError(f"{unit} {line} repeats the column names. Delete that {unit}.")
        if is_blank(cells):
            blank_rows += 1
        else:
            records.append(Record(line, dict(zip(names, cells, strict=False)), source))
    return Table(name, names, records, {"blank": blank_rows}, doubt)
