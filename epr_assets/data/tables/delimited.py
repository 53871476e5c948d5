"""This module reads CSV and its relatives, whose cells are separated by commas, tabs, semicolons or pipes."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TextIO

from epr_assets.data.tables.columns import Column
from epr_assets.data.tables.csv_rows import Layout, go_to_line, parse_rows, read_line, try_rows
from epr_assets.data.tables.header import (
    Row,
    check_not_repeated,
    find_header,
    is_headerless,
    match_header,
    names_columns,
    numbered_header,
    top_rows,
)
from epr_assets.data.tables.table import EMPTY, Table, build_table, is_blank
from epr_assets.data.tables.text import chunks
from epr_assets.data.tables.tsv_quotes import quotes_wrap_cells
from epr_assets.errors import EprError

DELIMITERS = ",\t;|"
_DECLARED = re.compile(r'"?sep=([^"\r\n])[",;\t]*(?=[\r\n]|\Z)', re.IGNORECASE)


def read_delimited(text: TextIO, columns: Sequence[Column], usual_delimiter: str) -> Table:
    """Read with the delimiter that a `sep=` line declares, or else the one under which the header makes sense."""
    tops = _tops_by_delimiter(text, usual_delimiter)
    delimiter = max(tops, key=lambda candidate: _fit(tops[candidate], columns))
    top, headed = tops[delimiter], not is_headerless(columns)
    layout = _layout(text, (find_header(top, columns) if headed else top[0]).line, delimiter, headed)
    first = next(parse_rows(text, layout))
    header = first if headed else numbered_header(first, len(first.cells))
    positions = match_header(top, header, columns, "line")
    _check_shape(text, layout, header)
    rows = _body(text, layout)
    body = ((line, None if is_blank(cells) else [cells[at] for at in positions.values()]) for line, cells in rows)
    return build_table(header.cells, positions, body, "line")


def _tops_by_delimiter(text: TextIO, usual: str) -> dict[str, list[Row]]:
    """Return the first rows of the file as each possible delimiter would cut them."""
    declared = _DECLARED.match(read_line(text))
    delimiters, first_line = (declared[1], 2) if declared else (usual + DELIMITERS.replace(usual, ""), 1)
    go_to_line(text, first_line)
    if not any(chunk.strip(f"{delimiters} \r\n") for chunk in chunks(text)):
        raise EprError(EMPTY)
    tops = {delimiter: top_rows(try_rows(text, Layout(first_line, delimiter))) for delimiter in delimiters}
    if not any(tops.values()):
        raise EprError("it does not start with a row of column names. Put them on the first line.")
    return {delimiter: top for delimiter, top in tops.items() if top}


def _fit(top: list[Row], columns: Sequence[Column]) -> tuple[bool, int]:
    """Rate a delimiter by whether it finds the column names, and then by how many rows are as wide as they are."""
    if is_headerless(columns):
        width = len(top[0].cells)
        return width > 1, sum(len(row.cells) == width for row in top)
    header = find_header(top, columns)
    alike = [len(row.cells) == len(header.cells) > 1 for row in top if row.filled]
    # One pipe in a shell command must not turn a single column into two.
    credible = header is top[0] or sum(alike) > 1
    return names_columns(header, columns), sum(alike) if credible else 0


def _layout(text: TextIO, header_line: int, delimiter: str, headed: bool) -> Layout:
    if delimiter == "\t":
        return Layout(
            header_line, delimiter, quoted=_tsv_is_quoted(text, header_line, headed), spaced=False, headed=headed
        )
    go_to_line(text, header_line)
    names = read_line(text)
    # In a file typed as `a, b`, the space belongs to the delimiter and a quote may follow it.
    spaced = names.count(f"{delimiter} ") == names.count(delimiter) > 0 and not names.startswith(" ")
    return Layout(header_line, delimiter, spaced=spaced, headed=headed)


def _tsv_is_quoted(text: TextIO, header_line: int, headed: bool) -> bool:
    go_to_line(text, header_line)
    if not any('"' in chunk for chunk in chunks(text)):
        return True
    # The decision needs the whole text in memory, so a file that is past a limit has to be refused before it.
    for _ in try_rows(text, Layout(header_line, "\t", spaced=False)):
        pass
    go_to_line(text, header_line)
    if headed:
        return quotes_wrap_cells(text.read(), header_line)
    # Quotes in a header settle the question and those in an example do not, so an empty header stands in.
    return quotes_wrap_cells("\n" + text.read(), header_line - 1)


def _body(text: TextIO, layout: Layout) -> Iterator[Row]:
    return islice(parse_rows(text, layout), 1 if layout.headed else 0, None)


def _filled_rows(text: TextIO, layout: Layout) -> Iterator[Row]:
    return (row for row in _body(text, layout) if not is_blank(row.cells))


def _check_shape(text: TextIO, layout: Layout, header: Row) -> None:
    """Refuse a file that is past a limit or has a row that does not fit the header, without keeping any row."""
    width = len(header.cells)
    named_width = max(at for at, name in enumerate(header.cells, 1) if name.strip())
    # Where only some rows end in a delimiter it is likely their text, as in `find -exec rm {} \;`.
    padded = all(len(row.cells) > width and is_blank(row.cells[width:]) for row in _filled_rows(text, layout))
    rows = _filled_rows(text, layout)
    model = "the header" if layout.headed else "the first row"
    for row in rows:
        if layout.headed:
            check_not_repeated(header, row, "line")
        if len(row.cells) < named_width:
            remedy = "Complete or delete the row." if any(rows) else "The file may be cut off: export it again."
            raise EprError(f"line {row.line} has only {len(row.cells)} of {model}'s {named_width} cells. {remedy}")
        if len(row.cells) > width and not padded:
            raise EprError(
                f"line {row.line} has {len(row.cells)} cells, but {model} has {width}. Put double quotes around "
                f"a cell that holds {layout.delimiter!r}, or save the table as .xlsx or .jsonl."
            )
