"""A text file's content."""

import gzip
import zlib
from pathlib import Path

from epr_assets.data.tables.limits import MAX_FILE_BYTES, check_bytes
from epr_assets.errors import EprError


def read_text(path: Path) -> str:
    """The file as UTF-8, unpacked if its name ends in .gz, with its line endings as they are."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        check_bytes(len(content))
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise EprError(
            f'line {line} is not UTF-8 text. Save the file as UTF-8 (in Excel, "CSV UTF-8") or as .xlsx.'
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise EprError("it is cut off or is not a gzip file. Copy or compress it again.") from error
