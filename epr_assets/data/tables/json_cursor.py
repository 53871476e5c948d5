"""JSON is decoded here one value at a time, because the standard library would build a whole array at once."""

import json
import re
from collections import Counter
from functools import lru_cache
from typing import TextIO

from epr_assets.data.tables import limits
from epr_assets.data.tables.columns import listed
from epr_assets.errors import EprError

SHAPE = 'Write an array of objects, or one object a line, such as {"input": "...", "output": "..."}.'
_TOO_LARGE = f"If it is one row, shorten it. {SHAPE}"
_CONTENT = re.compile(r"\S")


class Number(str):
    """This is a JSON number, kept as it was spelled."""

    __slots__ = ()


class Cursor:
    """A cursor moves forward through JSON text, and holds little more of it than the largest row allowed."""

    def __init__(self, text: TextIO) -> None:
        text.seek(0)
        self.line = 1
        self._text, self._window, self._at, self._exhausted = text, "", 0, False
        # With this margin, a value that the window's edge cuts off is certainly past the limit.
        self._margin = limits.MAX_ROW_BYTES // 16 + 16
        # A long list of equal numbers then takes a pointer for each, not an object.
        number = lru_cache(Number)
        self._decoder = json.JSONDecoder(
            parse_int=number, parse_float=number, parse_constant=number, object_pairs_hook=_object
        )

    def peek(self) -> str:
        """Move past white space, and return the next character, or an empty string at the end of the text."""
        while True:
            if not self._exhausted and len(self._window) - self._at < limits.MAX_ROW_BYTES + self._margin:
                self._refill()
            if self._at < len(self._window) and not self._window[self._at].isspace():
                return self._window[self._at]
            if self._at == len(self._window):
                return ""
            content = _CONTENT.search(self._window, self._at)
            self._move(content.start() if content else len(self._window))

    def take(self, mark: str) -> bool:
        """Move past the punctuation mark if it comes next, and say whether it did."""
        found = self.peek() == mark
        self._at += found
        return found

    def value(self, *, in_array: bool) -> object:
        """Decode the next value and move past it."""
        self.peek()
        try:
            value, end = self._decoder.raw_decode(self._window, self._at)
        except json.JSONDecodeError as error:
            self._check_size(len(self._window) if error.msg.startswith("Unterminated") else error.pos)
            # The decoder notices half a JSON Lines record only on the next line, so its own line is the one to name.
            if in_array:
                self._move(error.pos)
            raise self.invalid(error.msg.removesuffix(" at").removesuffix(" starting")) from error
        except KeyError as error:
            raise EprError(
                f"an object in the JSON that starts on line {self.line} has the key {listed(error.args)} twice. "
                "Remove one."
            ) from error
        self._check_size(end)
        self._move(end)
        return value

    def invalid(self, cause: str) -> EprError:
        """Return the error for a fault of syntax on the current line."""
        return EprError(
            f"line {self.line} is not valid JSON ({cause}). Correct it or, if the file was cut off, export it again."
        )

    def _check_size(self, end: int) -> None:
        limits.check_row_bytes(end - self._at, f"the value that starts on line {self.line}", _TOO_LARGE)

    def _move(self, to: int) -> None:
        self.line += self._window.count("\n", self._at, to)
        self._at = to

    def _refill(self) -> None:
        rest = self._window[self._at :]
        wanted = limits.MAX_ROW_BYTES + 2 * self._margin - len(rest)
        more = self._text.read(wanted)
        self._window, self._at, self._exhausted = rest + more, 0, len(more) < wanted


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return record
