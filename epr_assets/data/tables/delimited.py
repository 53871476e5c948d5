"""CSV and its relatives, separated by commas, tabs, semicolons or pipes."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Final

from epr_assets.data.tables.columns import Column, match_columns
from epr_assets.data.tables.header import (
    Row,
    check_not_repeated,
    check_title,
    find_header,
    names_columns,
    top_rows,
)
from epr_assets.data.tables.limits import MAX_CELL_CHARACTERS, check_rows
from epr_assets.data.tables.table import EMPTY, Table, build_table, is_blank
from epr_assets.data.tables.tsv_quotes import quotes_wrap_cells
from epr_assets.errors import EprError

DELIMITERS = ",\t;|"
_DECLARED = re.compile(r'"?sep=([^"\r\n])[",;\t]*(?=[\r\n]|\Z)', re.IGNORECASE)
# str.splitlines would also split at form feeds and Unicode separators, which are text here.
_LINE = re.compile(r"[^\r\n]+(?:\r\n|\r|\n)?|\r\n|\r|\n")


def read_delimited(text: str, columns: Sequence[Column], usual_delimiter: str) -> Table:
    """Read with the delimiter that a `sep=` line declares, or else the one under which the header makes sense."""
    delimiters = usual_delimiter + DELIMITERS.replace(usual_delimiter, "")
    if declared := _DECLARED.match(text):
        delimiters, text = declared[1], text[declared.end() :]
    if not text.strip(f"{delimiters} \r\n"):
        raise EprError(EMPTY)
    tops = {delimiter: top for delimiter in delimiters if (top := top_rows(_peek(text, delimiter)))}
    if not tops:
        raise EprError("it does not start with a row of column names. Put them on the first line.")
    delimiter = max(tops, key=lambda candidate: _fit(tops[candidate], columns))
    header = find_header(tops[delimiter], columns)
    text = text[sum(map(len, islice(_lines(text), header.line - 1))) :]
    quoted = delimiter != "\t" or quotes_wrap_cells(text, header.line)
    spaced = _is_spaced(next(_lines(text)), delimiter)
    parsed = _parse(text, delimiter, header.line, quoted=quoted, spaced=spaced, strict=True)
    header = next(parsed)
    positions = match_columns(header.cells, columns)
    check_title(tops[delimiter], header, "line")
    rows = list(parsed)
    _check_shape(header, [row for row in rows if not is_blank(row.cells)], delimiter)
    body = ((line, None if is_blank(cells) else [cells[at] for at in positions.values()]) for line, cells in rows)
    return build_table(header.cells, positions, body, "line")


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in _LINE.finditer(text))


def _is_spaced(header_line: str, delimiter: str) -> bool:
    """Whether the file is typed as `a, b`, where the space belongs to the delimiter and a quote may follow it."""
    every_time = header_line.count(f"{delimiter} ") == header_line.count(delimiter) > 0
    return every_time and delimiter != "\t" and not header_line.startswith(" ")


def _parse(text: str, delimiter: str, first_line: int, *, quoted: bool, spaced: bool, strict: bool) -> Iterator[Row]:
    quoting: Final = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(_lines(text), delimiter=delimiter, quoting=quoting, skipinitialspace=spaced, strict=strict)
    line = first_line
    try:
        for count, cells in enumerate(reader):
            check_rows(count)
            yield Row(line, cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise EprError(f"the row on line {line} {_explain(error)}") from error


def _explain(error: csv.Error) -> str:
    if "field limit" in str(error):
        return (
            f"has a cell of more than {MAX_CELL_CHARACTERS:,} characters, the limit, or a quote that is never closed. "
            "Shorten the cell or close the quote."
        )
    if "end of data" in str(error):
        return "opens a quote that is never closed. Close it or, if the file was cut off, export it again."
    return 'has text after a closing quote. Put the whole cell in quotes, and write each quote inside it twice ("").'


def _peek(text: str, delimiter: str) -> Iterator[Row]:
    """Rows up to the first fault, which under the wrong delimiter or quoting need not be the file's."""
    with suppress(EprError):
        yield from _parse(text, delimiter, 1, quoted=True, spaced=True, strict=False)


def _fit(top: list[Row], columns: Sequence[Column]) -> tuple[bool, int]:
    """How well a delimiter reads the top of the file: it finds the names, and the rows are as wide as they are."""
    header = find_header(top, columns)
    alike = [len(row.cells) == len(header.cells) > 1 for row in top if row.filled]
    # One pipe in a shell command must not turn a single column into two.
    credible = header is top[0] or sum(alike) > 1
    return names_columns(header, columns), sum(alike) if credible else 0


def _check_shape(header: Row, rows: list[Row], delimiter: str) -> None:
    width = len(header.cells)
    named_width = max(at for at, name in enumerate(header.cells, 1) if name.strip())
    # Where only some rows end in a delimiter it is likely their text, as in `find -exec rm {} \;`.
    padded = all(len(row.cells) > width and is_blank(row.cells[width:]) for row in rows)
    for row in rows:
        check_not_repeated(header, row, "line")
        if len(row.cells) < named_width:
            remedy = "The file may be cut off: export it again." if row is rows[-1] else "Complete or delete the row."
            raise EprError(f"line {row.line} has only {len(row.cells)} of the header's {named_width} cells. {remedy}")
        if len(row.cells) > width and not padded:
            raise EprError(
                f"line {row.line} has {len(row.cells)} cells, but the header has {width}. "
                f"Put double quotes around a cell that holds {delimiter!r}, or save the table as .xlsx or .jsonl."
            )
