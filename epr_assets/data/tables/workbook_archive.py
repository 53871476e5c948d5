"""A workbook is a zip archive of XML parts. Each is measured here before openpyxl builds objects from all of it."""

from contextlib import suppress
from typing import IO, Any
from xml.parsers import expat
from zipfile import ZipFile, ZipInfo

from openpyxl import Workbook
from openpyxl.reader.excel import ExcelReader

from epr_assets.data.tables import limits

CHUNK_SIZE = 2**16


class WorkbookArchive(ZipFile):
    """This archive refuses to open a part that is past a limit. Parts that nobody opens count only by their size."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream)
        limits.check_bytes(sum(part.file_size for part in self.infolist()))
        self._stream = stream
        self._measured: set[str | ZipInfo] = set()

    def load(self, *, formulas: bool) -> Workbook:
        """Return the workbook, in which a formula's cell holds either the formula or its stored result."""
        reader = ExcelReader(self._stream, read_only=True, data_only=not formulas, keep_links=False)
        reader.archive.close()
        reader.archive = self
        reader.read()
        return reader.wb

    def open(self, name: str | ZipInfo, *args: Any, **kwargs: Any) -> IO[bytes]:
        if name not in self._measured:
            with super().open(name) as part:
                _Meter().measure(part)
            self._measured.add(name)
        return super().open(name, *args, **kwargs)


class _Meter:
    """A meter counts the rows, cells, shared texts and other elements of one XML part, and keeps none of them."""

    def __init__(self) -> None:
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.EntityDeclHandler = _refuse_entity
        self._rows = self._cells = self._texts = self._extras = 0
        self._entry: str | None = None  # This is the tag of the row or shared text that is open, if one is.
        self._entry_start = 0

    def measure(self, part: IO[bytes]) -> None:
        # Whether XML that cannot be parsed matters is for openpyxl to say.
        with suppress(expat.ExpatError):
            while chunk := part.read(CHUNK_SIZE):
                self._parser.Parse(chunk)
                if self._entry:
                    limits.check_row_bytes(self._parser.CurrentByteIndex - self._entry_start, "a row")

    def _start(self, tag: str, _: object) -> None:
        name = tag.rpartition(":")[2]
        if self._entry:
            if name == "c":
                self._cells += 1
                limits.check_columns(self._cells)
        elif name in ("row", "si"):
            self._entry, self._entry_start, self._cells = tag, self._parser.CurrentByteIndex, 0
            if name == "row":
                self._rows += 1
                limits.check_rows(self._rows)
            else:
                self._texts += 1
                limits.check_workbook_texts(self._texts)
        else:
            self._extras += 1
            limits.check_workbook_extras(self._extras)

    def _end(self, tag: str) -> None:
        if tag == self._entry:
            self._entry = None


def _refuse_entity(*_: object) -> None:
    raise ValueError("No spreadsheet declares XML entities, which would expand past the size that was measured.")
