"""How large a table may be."""

from epr_assets.errors import EprError

MAX_FILE_BYTES = 1_000_000_000
MAX_ROWS = 2_000_000
MAX_CELL_CHARACTERS = 100_000


def check_bytes(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise EprError(f"it holds more than {MAX_FILE_BYTES:,} bytes, the limit. Keep fewer rows or columns.")


def check_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise EprError(f"it has more than {MAX_ROWS:,} rows, the limit. Keep a sample of them.")


def check_cell(text: str, place: str) -> None:
    if len(text) > MAX_CELL_CHARACTERS:
        raise EprError(
            f"{place} has a cell of {len(text):,} characters, and the limit is {MAX_CELL_CHARACTERS:,}. "
            "Shorten the cell or remove the row."
        )
