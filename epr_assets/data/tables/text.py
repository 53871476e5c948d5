"""A text file is read in pieces and as often as needed, so that it can be measured before any of it is kept."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from epr_assets.data.tables.limits import check_bytes
from epr_assets.errors import EprError

CHUNK_SIZE = 2**16
# After a double quote, a fence may be part of a cell.
_FENCE = re.compile(r'(?P<above>(?:[^"\n]*+\n){0,30}?) *+(?:```+|~~~) *+[\w-]*+ *+\r?\n')


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a file that has proved to be whole, UTF-8 and not too large. A `.gz` is unpacked, and line endings stay."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        _check(file)
        file.seek(0)
        with io.TextIOWrapper(file, encoding="utf-8-sig", newline="") as text:
            try:
                yield text
            except EprError:
                _refuse_fence(text)
                raise


def chunks(text: TextIO) -> Iterator[str]:
    """Yield the rest of the text, a piece at a time."""
    while chunk := text.read(CHUNK_SIZE):
        yield chunk


def _refuse_fence(text: TextIO) -> None:
    """A table that was copied from a chat or a README with its fence fails in ways that do not show the cause."""
    text.seek(0)
    if fence := _FENCE.match(text.read(CHUNK_SIZE)):
        line = fence["above"].count("\n") + 1
        raise EprError(
            f"line {line} is a Markdown code fence. Delete both lines of the fence, and any text outside them."
        )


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
