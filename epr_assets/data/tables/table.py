"""Every format is read into the same kind of table, with the same checks on its rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from epr_assets.data.tables.limits import check_cell, check_rows
from epr_assets.errors import EprError

EMPTY = "it is empty. Fill in the column names and at least one row."
TOOL_ROLES = ("tools", "functions")
_NESTED_ROLES = ("chat", *TOOL_ROLES)
"""These cells hold many texts, and perhaps images. The limit for a cell applies to what is taken from them."""


@dataclass(frozen=True)
class Table:
    """A table holds the wanted columns of a file. `names` and each row are keyed by role, such as "input".

    `header` has the names of all the file's columns, wanted or not. `numbers` has each row's line or record,
    and `unit` says which.
    """

    names: dict[str, str]
    rows: list[dict[str, str]]
    blank_rows: int
    header: list[str]
    numbers: list[int] = field(compare=False)
    unit: str = field(compare=False)


def is_blank(cells: Iterable[str]) -> bool:
    return not any(cell.strip() for cell in cells)


def build_table(
    header: Sequence[str], positions: Mapping[str, int], body: Iterable[tuple[int, list[str] | None]], unit: str
) -> Table:
    """Build a table from numbered rows, each of which is the cells at `positions`, or None if it is blank.

    `unit` is the word that messages put before a row's number, such as "line".
    """
    rows: list[dict[str, str]] = []
    numbers: list[int] = []
    blank_rows = 0
    for line, cells in body:
        check_rows(len(rows) + blank_rows + 1)
        if cells is None:
            blank_rows += 1
            continue
        row = {role: cell.replace("\r\n", "\n") for role, cell in zip(positions, cells, strict=True)}
        check_cell(max((row[role] for role in row if role not in _NESTED_ROLES), key=len, default=""), f"{unit} {line}")
        rows.append(row)
        numbers.append(line)
    if not rows:
        raise EprError("it has column names but no rows. Add at least one row.")
    names = [name.strip() for name in header]
    return Table({role: names[at] for role, at in positions.items()}, rows, blank_rows, names, numbers, unit)
