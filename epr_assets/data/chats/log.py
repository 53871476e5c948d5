"""Each conversation of a log gives one example: its last answered request, with the turns before it as the context.

An example's context shows the earlier answers of its conversation. If those were examples too, one in the pool could
give away the answer to one in dev or in the holdout.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from epr_assets.data.chats.formats import Turn, parse_cell, read_turns
from epr_assets.data.chats.tools import read_tools
from epr_assets.data.tables.limits import check_cell, check_characters
from epr_assets.data.tables.read import Table
from epr_assets.errors import EprError
from epr_assets.runtime.chat import Tool, context_of
from epr_assets.runtime.example import Example, trim


@dataclass(frozen=True)
class Conversation:
    example: Example
    system: str
    has_earlier_turns: bool
    beginnings: list[int]
    """These are hashes of the conversation as it stood at each turn before the request."""
    end: int
    """This is the hash of the conversation up to its reply."""


class ChatLog:
    """This holds the conversations of one file, and counts the rows that gave none."""

    def __init__(self, path: Path, table: Table) -> None:
        self._path, self._is_parquet = path, path.suffix.lower() == ".parquet"
        self._tool_cells: Counter[str] = Counter()
        self._tool_places: dict[str, str] = {}
        answered = []
        for number, row in zip(table.numbers, table.rows, strict=True):
            place = f"{table.unit} {number}"
            if conversation := self._read_row(row, place):
                answered.append(conversation)
            for cell in filter(str.strip, (row.get("tools", ""), row.get("functions", ""))):
                self._tool_cells[cell] += 1
                self._tool_places.setdefault(cell, place)
        asked = [conversation for conversation in answered if conversation.example.input]
        begun = {beginning for conversation in asked for beginning in conversation.beginnings}
        self.conversations = [conversation for conversation in asked if conversation.end not in begun]
        self.left_out = {
            "with no reply": len(table.rows) - len(answered),
            "with no input": len(answered) - len(asked),
            "continued in another row": len(asked) - len(self.conversations),
        }

    def tool_lists(self) -> list[list[Tool]]:
        """Give the different lists of tools that rows have, the commonest first, whatever the order of the rows."""
        lists = []
        for cell in sorted(self._tool_cells, key=lambda cell: (-self._tool_cells[cell], cell)):
            try:
                lists.append(read_tools(parse_cell(cell, "the list of tools", self._is_parquet) or []))
            except EprError as error:
                raise EprError(f"{self._path}, {self._tool_places[cell]}: {error}") from error
        return [tools for tools in lists if tools]

    def _read_row(self, row: dict[str, str], place: str) -> Conversation | None:
        try:
            turns = read_turns(parse_cell(row["chat"].strip() or "[]", "the chat", self._is_parquet))
            exchange = _last_exchange(turns)
            return _conversation(turns, *exchange, row) if exchange else None
        except EprError as error:
            raise EprError(f"{self._path}, {place}: {error}") from error


def _last_exchange(turns: Sequence[Turn]) -> tuple[int, int] | None:
    """Give the positions of the last request that was answered, and of its reply."""
    request: int | None = None
    found: tuple[int, int] | None = None
    for at, turn in enumerate(turns):
        if turn.role == "user":
            request = at
        if request is None or turn.role != "assistant" or not turn.text or not turn.teaches:
            continue
        # Text may announce a call or report its result. The first call is what the request itself led to.
        if not found or found[0] != request or (turn.is_call and not turns[found[1]].is_call):
            found = request, at
    return found


def _conversation(turns: Sequence[Turn], request: int, reply: int, row: Mapping[str, str]) -> Conversation:
    systems = [trim(row.get("system", "")), *(turn.text for turn in turns[:reply] if turn.role == "system")]
    system = "\n\n".join(dict.fromkeys(filter(None, systems)))
    earlier = context_of([{"role": turn.role, "content": turn.text} for turn in turns[:request]])
    context, scope = "\n".join(filter(None, [trim(row.get("context", "")), earlier])), row.get("scope", "").strip()
    example = Example(turns[request].text, turns[reply].text, context, scope=scope)
    for text in (example.input, example.output, example.context, system):
        check_cell(text, "its example")
        check_characters(text, "the chat")
    hashes = list(accumulate(turns[: reply + 1], _extended, initial=hash(scope)))
    return Conversation(example, system, bool(earlier), hashes[1 : request + 1], hashes[-1])


def _extended(so_far: int, turn: Turn) -> int:
    """A system message does not count: it may hold the time, which differs between a conversation's requests."""
    return so_far if turn.role == "system" else hash((so_far, turn.role, turn.text))
