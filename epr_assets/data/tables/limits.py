"""These limits say how large a table may be. Sizes count once a file is unpacked, as a small file can hold a lot."""

import re

from epr_assets.errors import EprError

MIN_INPUTS = 10
MAX_FILE_BYTES = 1_000_000_000
MAX_ROWS = 2_000_000
MAX_COLUMNS = 100_000
MAX_ROW_BYTES = 10_000_000
MAX_CELL_CHARACTERS = 100_000
MAX_WORKBOOK_TEXTS = 10_000_000
MAX_WORKBOOK_EXTRAS = 2_000_000
_SURROGATE = re.compile("[\ud800-\udfff]")


def check_bytes(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise EprError(
            f"it holds more than {MAX_FILE_BYTES:,} bytes, the limit, once unpacked. Keep fewer rows or columns."
        )


def check_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise EprError(f"it has more than {MAX_ROWS:,} rows, the limit. Keep a sample of them.")


def check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise EprError(f"it has more than {MAX_COLUMNS:,} columns, the limit. Keep only those that you need.")


def check_row_bytes(size: int, place: str, remedy: str = "Remove the row, or the columns that make it large.") -> None:
    if size > MAX_ROW_BYTES:
        raise EprError(f"{place} holds more than {MAX_ROW_BYTES:,} bytes, the limit for a row. {remedy}")


def check_cell(text: str, place: str) -> None:
    if len(text) > MAX_CELL_CHARACTERS:
        raise EprError(
            f"{place} has a cell of {len(text):,} characters, and the limit is {MAX_CELL_CHARACTERS:,}. "
            "Shorten the cell or remove the row."
        )


def check_characters(text: str, place: str) -> None:
    if _SURROGATE.search(text):
        raise EprError(f"{place} has half of a character (a lone \\ud800 to \\udfff escape). Complete or remove it.")


def check_workbook_texts(count: int) -> None:
    if count > MAX_WORKBOOK_TEXTS:
        raise EprError(
            f"it has more than {MAX_WORKBOOK_TEXTS:,} distinct texts, the limit for a workbook. Save the table as .csv."
        )


def check_workbook_extras(count: int) -> None:
    if count > MAX_WORKBOOK_EXTRAS:
        raise EprError(
            f"it has more than {MAX_WORKBOOK_EXTRAS:,} styles, links and other items outside its cells, "
            "the limit for a workbook. Save the table as .csv."
        )
