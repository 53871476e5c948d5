"""This module reads Excel workbooks."""

import warnings
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from openpyxl.cell.read_only import EMPTY_CELL

from epr_assets.data.tables.cell_text import cell_text
from epr_assets.data.tables.columns import Column, UnclearColumnsError, ask_for_names, listed
from epr_assets.data.tables.header import (
    Row,
    check_not_repeated,
    find_header,
    is_headerless,
    match_header,
    names_columns,
    top_rows,
)
from epr_assets.data.tables.limits import check_bytes, check_row_bytes, check_rows
from epr_assets.data.tables.table import EMPTY, Table, build_table, is_blank
from epr_assets.data.tables.workbook_archive import WorkbookArchive
from epr_assets.errors import EprError

CONVERTED_TEXTS = 1024


def read_workbook(path: Path, columns: Sequence[Column]) -> Table:
    """Read the one visible sheet that has the columns."""
    with path.open("rb") as stream, warnings.catch_warnings():
        # openpyxl warns of styles and extensions that it would lose on saving, and we never save.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            with WorkbookArchive(stream) as archive:
                return _read(archive, columns)
        except (EprError, MemoryError):
            raise
        except Exception as error:  # openpyxl passes on whatever its zip, XML and value parsers raise.
            raise EprError(
                "it is cut off, damaged, protected by a password or not an Excel workbook. "
                "Save it again as .xlsx, without a password."
            ) from error


def _read(archive: WorkbookArchive, columns: Sequence[Column]) -> Table:
    uncalculated = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    sheets = {sheet.title: sheet for sheet in archive.load(formulas=False).worksheets if sheet.sheet_state == "visible"}
    tops = {title: top for title, sheet in sheets.items() if (top := top_rows(row for row, _ in _rows(sheet)))}
    title = _choose_sheet(tops, columns)
    header = find_header(tops[title], columns)
    positions = match_header(tops[title], header, columns, "row")
    headerless = is_headerless(columns)
    body: list[tuple[int, list[str] | None]] = []
    doubtful: set[str] = set()
    for row, cells in _rows(sheets[title]):
        if row.line > header.line:
            if not headerless:
                check_not_repeated(header, row, "row")
            texts = [row.cells[at] if at < len(cells) else "" for at in positions.values()]
            body.append((row.line, None if is_blank(row.cells) else texts))
            wanted = (cells[at] for at in positions.values() if at < len(cells))
            doubtful.update(cell.coordinate for cell in wanted if _may_await_calculation(cell, uncalculated))
    if doubtful:
        _refuse_formulas(archive.load(formulas=True)[title], doubtful)
    return build_table(header.cells, positions, body, "row")


def _rows(sheet: Any) -> Iterator[tuple[Row, Sequence[Any]]]:
    """Yield each row twice over: as the text that it shows, and as openpyxl's cells."""
    # Some exporters declare too small a sheet, and openpyxl would stop there.
    sheet.reset_dimensions()
    # A workbook stores a repeated text once. Converting it once keeps it that way, and each use of it is counted.
    shown = lru_cache(maxsize=CONVERTED_TEXTS)(lambda text: cell_text(text, ""))
    total = 0
    for line, cells in enumerate(sheet.iter_rows(), 1):
        check_rows(line)
        size = sum(len(cell.value) for cell in cells if isinstance(cell.value, str))
        check_row_bytes(size, f"row {line}")
        check_bytes(total := total + size)
        texts = [
            shown(cell.value) if isinstance(cell.value, str) else cell_text(cell.value, cell.number_format or "")
            for cell in cells
        ]
        yield Row(line, texts), cells


def _choose_sheet(tops: dict[str, list[Row]], columns: Sequence[Column]) -> str:
    if not tops:
        raise EprError(EMPTY)
    headers = {title: find_header(top, columns) for title, top in tops.items()}
    fitting = [title for title, header in headers.items() if names_columns(header, columns)]
    if len(fitting) > 1:
        raise EprError(f"the sheets {listed(fitting)} all have the columns. Save the one you mean as its own file.")
    if fitting or len(headers) == 1:
        return (fitting or list(headers))[0]
    contents = "; ".join(f"sheet {title!r} has {listed(header.cells)}" for title, header in headers.items())
    required = [column for column in columns if column.required]
    raise UnclearColumnsError(f"no sheet evidently has the columns: {contents}. {ask_for_names(required or columns)}")


def _may_await_calculation(cell: Any, uncalculated: bool) -> bool:
    """Libraries that write formulas store no result, or a 0 in a workbook that they mark for calculation."""
    # A formula that really gave empty text has the type "str".
    if cell is EMPTY_CELL or cell.data_type != "n":
        return False
    return cell.value is None or (uncalculated and cell.value == 0)


def _refuse_formulas(sheet: Any, coordinates: set[str]) -> None:
    """openpyxl gives either values or formulas, so telling a formula from an empty cell takes a second reading."""
    for _, cells in _rows(sheet):
        for cell in cells:
            if cell.data_type == "f" and cell.coordinate in coordinates:
                raise EprError(
                    f"cell {cell.coordinate} of sheet {sheet.title!r} is a formula that was never calculated. "
                    "Open the file in a spreadsheet program and save it, or store the cell as text."
                )
