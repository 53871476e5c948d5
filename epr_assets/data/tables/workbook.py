"""Reads an Excel workbook's cells as the text that they show."""

import re
import warnings
from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.worksheet.cell_range import CellRange

from epr_assets.data.tables.columns import Column, ask_for_names, listed
from epr_assets.data.tables.header import (
    NAMES_ALL,
    Row,
    check_header,
    find_header,
    header_fit,
    is_headerless,
    table_under,
    top_rows,
)
from epr_assets.data.tables.table import EMPTY, Table, check_size
from epr_assets.errors import EprError

_MERGED = re.compile(rb"""mergeCell ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_PLAIN_FORMAT = re.compile(r"(?P<grouped>#,##)?(?P<digits>0+)(?:\.(?P<decimals>0+))?(?P<percent>%)?")


def read_workbook(path: Path, columns: Sequence[Column]) -> Table:
    """Read the one visible sheet that has the columns."""
    with path.open("rb") as stream, warnings.catch_warnings():
        # openpyxl warns of styles and extensions that it would lose on saving, and we never save.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            return _read(str(path), stream, columns)
        except (EprError, MemoryError):
            raise
        except Exception as error:  # openpyxl passes on whatever its zip, XML and value parsers raise.
            raise EprError(
                "it is cut off, damaged, protected by a password or not an Excel workbook. "
                "Save it again as .xlsx, without a password."
            ) from error


def _read(name: str, stream: IO[bytes], columns: Sequence[Column]) -> Table:
    with ZipFile(stream) as archive:
        check_size(size=sum(part.file_size for part in archive.infolist()))
        uncalculated = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    book = load_workbook(stream, read_only=True, data_only=True, keep_links=False)
    visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    tops = {sheet.title: top for sheet in visible if (top := top_rows(row for row, _ in _rows(sheet)))}
    title = _choose_sheet(tops, columns)
    header = find_header(tops[title], columns)
    doubt = check_header(tops[title], header, columns, "row")
    # Until the columns are settled, any may be wanted.
    settled = header_fit(header, columns) == NAMES_ALL
    wanted = {at for at, cell in enumerate(header.cells, 1) if not settled or any(one.matches(cell) for one in columns)}
    body, doubtful = {}, set()
    for row, cells in _rows(book[title]):
        if row.line > header.line:
            body[row.line] = row
            empty = (cell for cell in cells if _may_await_calculation(cell, uncalculated))
            doubtful |= {cell.coordinate for cell in empty if cell.column in wanted}
    if doubtful:
        _refuse_formulas(load_workbook(stream, read_only=True, keep_links=False)[title], doubtful)
    _fill_merged_cells(book[title], body)
    return table_under(header, body.values(), name, "row", doubt, not is_headerless(columns))


def _rows(sheet: Any) -> Iterator[tuple[Row, Sequence[Any]]]:
    """Yield each row twice over: as the text that it shows, and as openpyxl's cells."""
    # Some exporters declare too small a sheet, and openpyxl would stop there.
    sheet.reset_dimensions()
    size = 0
    for line, cells in enumerate(sheet.iter_rows(), 1):
        texts = ["" if cell.value is None else _shown(cell.value, cell.number_format or "") for cell in cells]
        # A workbook stores a repeated text once, so the size of its parts says too little.
        size += sum(map(len, texts))
        check_size(size=size, rows=line, columns=len(cells))
        yield Row(line, texts), cells


def _choose_sheet(tops: dict[str, list[Row]], columns: Sequence[Column]) -> str:
    if not tops:
        raise EprError(EMPTY)
    headers = {title: find_header(top, columns) for title, top in tops.items()}
    best = max(header_fit(header, columns) for header in headers.values())
    fitting = [title for title, header in headers.items() if header_fit(header, columns) == best]
    if len(fitting) == 1:
        return fitting[0]
    if best:
        raise EprError(f"the sheets {listed(fitting)} all have the columns. Save the one you mean as its own file.")
    contents = "; ".join(f"sheet {title!r} has {listed(header.cells)}" for title, header in headers.items())
    required = [column for column in columns if column.required]
    raise EprError(f"no sheet evidently has the columns: {contents}. {ask_for_names(required or columns)}")


def _fill_merged_cells(sheet: Any, rows: dict[int, Row]) -> None:
    """Copy a merged cell's value down its rows. In read-only mode, openpyxl does not say which cells are merged."""
    with sheet._get_source() as xml:
        ranges = [CellRange(found.decode()) for found in _MERGED.findall(xml.read())]
    for merged in ranges:
        first, at = rows.get(merged.min_row), merged.min_col - 1
        for row in map(rows.get, range(merged.min_row + 1, merged.max_row + 1)):
            if first and row and row.filled and at < len(first.cells):
                row.cells.extend([""] * (at + 1 - len(row.cells)))
                row.cells[at] = first.cells[at]


def _may_await_calculation(cell: Any, uncalculated: bool) -> bool:
    """Tell whether a cell may be a formula with no result. Libraries store none, or 0 in an `uncalculated` workbook."""
    # A formula that really gave empty text has the type "str".
    return (
        cell is not EMPTY_CELL and cell.data_type == "n" and (cell.value is None or (uncalculated and not cell.value))
    )


def _refuse_formulas(sheet: Any, coordinates: set[str]) -> None:
    """Refuse any of these cells that is a formula. openpyxl gives values or formulas, so this is a second reading."""
    for cell in (cell for _, cells in _rows(sheet) for cell in cells):
        if cell.data_type == "f" and cell.coordinate in coordinates:
            raise EprError(
                f"cell {cell.coordinate} of sheet {sheet.title!r} is a formula that was never calculated. "
                "Open the file in a spreadsheet program and save it, or store the cell as text."
            )


def _shown(value: object, number_format: str) -> str:
    """Return the text that a cell shows. Dates and times are in ISO 8601, as their display depends on the locale."""
    match value:
        case bool():
            return str(value).upper()
        case int() | float():
            return _shown_number(value, number_format)
        case datetime() if value.time() == time() and "h" not in number_format.lower():
            return value.date().isoformat()
        case datetime() | time() if not value.second and "s" not in number_format.lower():
            return str(value).rpartition(":")[0]
        case timedelta():
            minutes, seconds = divmod(round(value.total_seconds()), 60)
            return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case _:
            # Excel stores a carriage return as this escape, and openpyxl leaves it in.
            return str(value).replace("_x000D_", "\r")


def _shown_number(value: float, number_format: str) -> str:
    # Spreadsheets keep 15 digits; those beyond are the noise of binary fractions.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    plain = _PLAIN_FORMAT.fullmatch(number_format)
    if plain is None:
        return f"{number:f}"
    decimals = len(plain["decimals"] or "")
    steps = Context(rounding=ROUND_HALF_UP).to_integral_value(number.scaleb(decimals + (2 if plain["percent"] else 0)))
    width = len(plain["digits"]) + (decimals + 1 if decimals else 0) + (steps < 0)
    return f"{steps.scaleb(-decimals):z0{width}{',' if plain['grouped'] else ''}.{decimals}f}{plain['percent'] or ''}"
