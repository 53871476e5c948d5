"""This module decides whether the double quotes of a tab-separated file wrap its cells or belong to them.

Spreadsheets and pandas quote as in CSV. Scripts and databases join cells with tabs and leave quotes alone. The cell
`"$HOME"` means something else under each convention, so the rest of the file has to show which one it follows.
"""

import re

from epr_assets.errors import EprError

_OPENED = r'(?<![^\t\r\n])"([^"]*+(?:""[^"]*+)*+)'
_WRAPPED = re.compile(_OPENED + r'"(?![^\t\r\n])')
_UNCLOSED = re.compile(_OPENED + r"\Z")
_LINE_BREAK = re.compile(r"\r\n|\r|\n")


def quotes_wrap_cells(text: str, first_line: int) -> bool:
    """Decide for `text`, which starts with the header on `first_line`, or refuse if the file leaves it open."""
    wrapped = _WRAPPED.search(text)
    if wrapped and not _LINE_BREAK.search(text, 0, wrapped.start()):
        return True
    rest = _WRAPPED.sub("", text)
    stray = '"' in _UNCLOSED.sub("", rest)
    escaping = next((cell for cell in _WRAPPED.finditer(text) if '"' in cell[1]), None)
    if stray:
        if escaping:
            raise _ambiguous(escaping, first_line)
        return False
    # An unclosed quote counts as wrapping, so that a file which was cut off is refused rather than read.
    if not wrapped or escaping or '"' in rest or _ragged_without_wrapping(text):
        return True
    raise _ambiguous(wrapped, first_line)


def _ragged_without_wrapping(text: str) -> bool:
    holds_separator = any(re.search(r"[\t\r\n]", cell[1]) for cell in _WRAPPED.finditer(text))
    return holds_separator and len({line.count("\t") for line in _LINE_BREAK.split(text) if line.strip()}) > 1


def _ambiguous(cell: re.Match[str], first_line: int) -> EprError:
    line = first_line + len(_LINE_BREAK.findall(cell.string, 0, cell.start()))
    return EprError(
        f"line {line} has a cell in double quotes, {cell[0][:60]!r}, and this tab-separated file does not show "
        "whether they are part of the text. Save the table as .csv, .xlsx or .jsonl."
    )
