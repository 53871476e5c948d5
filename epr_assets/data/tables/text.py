"""A text file is read in pieces and as often as needed, so that it can be measured before any of it is kept."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from epr_assets.data.tables.limits import check_bytes
from epr_assets.errors import EprError

CHUNK_SIZE = 2**16


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a file that has proved to be whole, UTF-8 and not too large. A `.gz` is unpacked, and line endings stay."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        _check(file)
        file.seek(0)
        with io.TextIOWrapper(file, encoding="utf-8-sig", newline="") as text:
            yield text


def chunks(text: TextIO) -> Iterator[str]:
    """Yield the rest of the text, a piece at a time."""
    while chunk := text.read(CHUNK_SIZE):
        yield chunk


def _check(file: io.BufferedIOBase) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")()
    line = 1
    try:
        while chunk := file.read(CHUNK_SIZE):
            check_bytes(file.tell())
            decoder.decode(chunk)
            line += chunk.count(b"\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise EprError(
            f'line {line} is not UTF-8 text. Save the file as UTF-8 (in Excel, "CSV UTF-8") or as .xlsx.'
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise EprError("it is cut off or is not a gzip file. Copy or compress it again.") from error
