"""Reads CSV and its relatives, whose cells are separated by commas, tabs, semicolons or pipes."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from epr_assets.data.tables.columns import Column
from epr_assets.data.tables.header import (
    Row,
    check_header,
    find_header,
    header_fit,
    is_headerless,
    table_under,
    top_rows,
)
from epr_assets.data.tables.table import EMPTY, MAX_FILE_BYTES, Table, check_size, is_blank
from epr_assets.errors import EprError

DELIMITERS = ",\t;|"
_DECLARED = re.compile(r'"?sep=([^"\r\n])[",;\t]*(?=[\r\n]|\Z)', re.IGNORECASE)
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
_OPENED = r'(?<![^\t\r\n])"([^"]*+(?:""[^"]*+)*+)'
_WRAPPED = re.compile(_OPENED + r'"(?![^\t\r\n])')
_UNCLOSED = re.compile(_OPENED + r"\Z")


def read_delimited(name: str, text: str, columns: Sequence[Column], usual_delimiter: str) -> Table:
    """Read with the delimiter that a `sep=` line declares, or else the one under which the header makes sense."""
    # A cell may hold a whole chat. The limit for a cell applies to what is taken from it.
    csv.field_size_limit(MAX_FILE_BYTES)
    declared = _DECLARED.match(text)
    delimiters = declared[1] if declared else dict.fromkeys(usual_delimiter + DELIMITERS)
    start = 2 if declared else 1
    tops = {mark: top_rows(_rows(text, start, delimiter=mark, skipinitialspace=True)) for mark in delimiters}
    if not all(tops.values()):
        raise EprError(EMPTY)
    delimiter = max(tops, key=lambda mark: _delimiter_fit(tops[mark], columns))
    top = tops[delimiter]
    headed = not is_headerless(columns)
    start = find_header(top, columns).line if headed else top[0].line
    rows = _rows(text, start, strict=True, **_dialect(text, start, delimiter, headed))
    first = next(rows)
    header = first if headed else find_header([first], columns)
    doubt = check_header(top, header, columns, "line")
    body = list(rows) if headed else [first, *rows]
    _check_widths(body, header, "the header" if headed else "the first row", delimiter)
    return table_under(header, body, name, "line", doubt, headed)


def _rows(text: str, start: int, **dialect: Any) -> Iterator[Row]:
    """Yield each row from the line `start` on, with the line on which it begins."""
    reader = csv.reader((found[0] for found in islice(_LINE.finditer(text), start - 1, None)), **dialect)
    line = start
    try:
        for count, cells in enumerate(reader):
            check_size(rows=count, columns=len(cells))
            yield Row(line, cells)
            line = start + reader.line_num
    except csv.Error as error:
        fault = (
            "opens a quote that is never closed. Close it or, if the file was cut off, export it again."
            if "end of data" in str(error)
            else 'has text after a closing quote. Put the whole cell in quotes, and double each quote inside it ("").'
        )
        raise EprError(f"the row on line {line} {fault}") from error


def _delimiter_fit(top: list[Row], columns: Sequence[Column]) -> tuple[int, int]:
    """Rate a delimiter by whether it finds the column names, and then by how many rows are as wide as they are."""
    if is_headerless(columns):
        width = len(top[0].cells)
        return width > 1, sum(len(row.cells) == width for row in top)
    header = find_header(top, columns)
    alike = [len(row.cells) == len(header.cells) > 1 for row in top if row.filled]
    # One pipe in a shell command must not turn a single column into two.
    credible = header is top[0] or sum(alike) > 1
    return header_fit(header, columns), sum(alike) if credible else 0


def _dialect(text: str, start: int, delimiter: str, headed: bool) -> dict[str, Any]:
    """Return `csv.reader`'s options for the table that begins on the line `start`."""
    first = next(islice(_LINE.finditer(text), start - 1, None))
    if delimiter == "\t":
        # Quotes in a header settle the question and those in an example do not, so an empty header stands in.
        wrapping = _quotes_wrap_cells(("" if headed else "\n") + text[first.start() :], start - (not headed))
        return {"delimiter": delimiter, "quoting": csv.QUOTE_MINIMAL if wrapping else csv.QUOTE_NONE}
    # In a file typed as `a, b`, the space belongs to the delimiter and a quote may follow it.
    spaced = first[0].count(f"{delimiter} ") == first[0].count(delimiter) > 0 and not first[0].startswith(" ")
    return {"delimiter": delimiter, "skipinitialspace": spaced}


def _quotes_wrap_cells(text: str, first_line: int) -> bool:
    """Decide whether a tab-separated file's quotes wrap its cells, or refuse if the file leaves that open.

    Spreadsheets and pandas quote as in CSV. Scripts and databases join cells with tabs and leave quotes alone. The cell
    `"$HOME"` means something else under each convention, so the rest of the file has to show which one it follows.
    """
    wrapped = list(_WRAPPED.finditer(text))
    if '"' not in text or (wrapped and not re.search(r"[\r\n]", text[: wrapped[0].start()])):
        return True
    rest = _WRAPPED.sub("", text)
    escaping = [cell for cell in wrapped if '"' in cell[1]]
    if '"' in _UNCLOSED.sub("", rest):
        if not escaping:
            return False
    # An unclosed quote counts as wrapping, so that a file which was cut off is refused rather than read.
    elif not wrapped or escaping or '"' in rest or _ragged_without_wrapping(text, wrapped):
        return True
    cell = (escaping or wrapped)[0]
    line = first_line + len(re.findall(r"\r\n?|\n", text[: cell.start()]))
    raise EprError(
        f"line {line} has a cell in double quotes, {cell[0][:60]!r}, and this tab-separated file does not show "
        "whether they are part of the text. Save the table as .csv, .xlsx or .jsonl."
    )


def _ragged_without_wrapping(text: str, wrapped: list[re.Match[str]]) -> bool:
    holds_separator = any(re.search(r"[\t\r\n]", cell[1]) for cell in wrapped)
    return holds_separator and len({line.count("\t") for line in _LINE.findall(text) if line.strip()}) > 1


def _check_widths(body: Sequence[Row], header: Row, model: str, delimiter: str) -> None:
    """Refuse a row with too few or too many cells. `model` is what a message calls the row that sets the width."""
    width = len(header.cells)
    named_width = max((at for at, name in enumerate(header.cells, 1) if name.strip()), default=0)
    # Where only some rows end in a delimiter it is likely their text, as in `find -exec rm {} \;`.
    padded = all(len(row.cells) > width and is_blank(row.cells[width:]) for row in body if row.filled)
    for row in body:
        if len(row.cells) < named_width and row.filled:
            is_last = row is next(other for other in reversed(body) if other.filled)
            remedy = "The file may be cut off: export it again." if is_last else "Complete or delete the row."
            raise EprError(f"line {row.line} has only {len(row.cells)} of {model}'s {named_width} cells. {remedy}")
        if len(row.cells) > width and not padded and row.filled:
            raise EprError(
                f"line {row.line} has {len(row.cells)} cells, but {model} has {width}. Put double quotes around "
                f"a cell that holds {delimiter!r}, or save the table as .xlsx or .jsonl."
            )
