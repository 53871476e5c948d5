"""Delimited text is cut into rows here, one at a time and within the limits."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Final, TextIO

from epr_assets.data.tables import limits
from epr_assets.data.tables.header import Row
from epr_assets.errors import EprError


class _QuotingError(EprError):
    """The text does not follow the quoting with which it was read."""


@dataclass(frozen=True)
class Layout:
    """A layout says where the table starts and how its cells are told apart.

    `quoted` means that double quotes wrap cells, and `spaced` that spaces after a delimiter belong to it.
    `headed` means that the first row holds the column names.
    """

    first_line: int
    delimiter: str
    quoted: bool = True
    spaced: bool = True
    headed: bool = True


def read_line(text: TextIO) -> str:
    """Return the next line or, if it is too long for a row, just enough of it to show that."""
    return text.readline(limits.MAX_ROW_BYTES + 1)


def go_to_line(text: TextIO, line: int) -> None:
    text.seek(0)
    for _ in range(line - 1):
        read_line(text)


def parse_rows(text: TextIO, layout: Layout, *, strict: bool = True) -> Iterator[Row]:
    """Yield each row with the line on which it starts."""
    line, row_size = layout.first_line, 0

    def lines() -> Iterator[str]:
        nonlocal row_size
        while content := read_line(text):
            row_size += len(content)
            limits.check_row_bytes(row_size, f"the row on line {line}")
            yield content

    go_to_line(text, line)
    quoting: Final = csv.QUOTE_MINIMAL if layout.quoted else csv.QUOTE_NONE
    reader = csv.reader(
        lines(), delimiter=layout.delimiter, quoting=quoting, skipinitialspace=layout.spaced, strict=strict
    )
    try:
        for count, cells in enumerate(reader):
            limits.check_rows(count)
            limits.check_columns(len(cells))
            yield Row(line, cells)
            line, row_size = layout.first_line + reader.line_num, 0
    except csv.Error as error:
        raise _QuotingError(f"the row on line {line} {_explain(error)}") from error


def try_rows(text: TextIO, layout: Layout) -> Iterator[Row]:
    """Yield the rows up to the first fault of quoting, which under a guessed layout need not be the file's own."""
    with suppress(_QuotingError):
        yield from parse_rows(text, layout, strict=False)


def _explain(error: csv.Error) -> str:
    if "field limit" in str(error):
        return (
            f"has a cell of more than {limits.MAX_CELL_CHARACTERS:,} characters, the limit, "
            "or a quote that is never closed. Shorten the cell or close the quote."
        )
    if "end of data" in str(error):
        return "opens a quote that is never closed. Close it or, if the file was cut off, export it again."
    return 'has text after a closing quote. Put the whole cell in quotes, and write each quote inside it twice ("").'
