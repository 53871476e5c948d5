"""Every table that a user brings is read through this module, whatever its format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from epr_assets.data.tables.columns import Column, example_columns
from epr_assets.data.tables.delimited import read_delimited
from epr_assets.data.tables.json_records import read_json
from epr_assets.data.tables.limits import check_bytes
from epr_assets.data.tables.table import EMPTY, Table
from epr_assets.data.tables.text import open_text
from epr_assets.errors import EprError

__all__ = ["Column", "Table", "example_columns", "naming_faults", "read_table"]


def read_table(path: Path, columns: Sequence[Column]) -> Table:
    """Return the wanted columns as text. Whatever is wrong with the file raises an EprError that names it."""
    with naming_faults(path):
        return _read(path, columns)


@contextmanager
def naming_faults(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong in reading a file into an EprError that names it."""
    try:
        yield
    except EprError as error:
        raise type(error)(f"{path}: {error}") from error
    except FileNotFoundError as error:
        raise EprError(f"{path}: there is no such file. Check the path.") from error
    except OSError as error:
        raise EprError(f"{path}: it cannot be read ({error.strerror}). Check the path and its permissions.") from error
    except MemoryError as error:
        raise EprError(f"{path}: it does not fit in this machine's memory. Keep fewer rows or columns.") from error
    except RecursionError as error:
        raise EprError(f"{path}: its values are nested too deeply. Store them as text.") from error


def _read(path: Path, columns: Sequence[Column]) -> Table:
    size = path.stat().st_size
    if not path.is_file():
        raise EprError(f"it is a {'folder' if path.is_dir() else 'pipe or device'}. Give the path of a saved file.")
    if size == 0:
        raise EprError(EMPTY)
    check_bytes(size)
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        from epr_assets.data.tables.workbook import read_workbook

        return read_workbook(path, columns)
    if suffix == ".parquet":
        from epr_assets.data.tables.parquet import read_parquet

        return read_parquet(path, columns)
    if suffix == ".gz":
        suffix = Path(path.stem).suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson"):
        with open_text(path) as text:
            return read_json(text, columns, one_a_line=suffix != ".json")
    if suffix in (".csv", ".tsv", ".txt"):
        with open_text(path) as text:
            return read_delimited(text, columns, usual_delimiter="," if suffix == ".csv" else "\t")
    raise EprError(
        "its name shows no format that can be read. Save it as .csv, .tsv, .json, .jsonl, .parquet or .xlsx."
    )
