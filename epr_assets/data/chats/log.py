"""Each conversation of a log gives one example: its last answered request, with the turns before it as the context.

An example's context shows the earlier answers of its conversation. If those were examples too, one in the pool could
give away the answer to one in dev or in the holdout.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile
from pathlib import Path

from epr_assets.data.chats.formats import Turn, parse_cell, read_turns
from epr_assets.data.chats.tools import read_tools
from epr_assets.data.tables.limits import check_cell, check_characters
from epr_assets.data.tables.read import Column, Table
from epr_assets.errors import EprError
from epr_assets.serving.calls import Tool
from epr_assets.serving.example import Example, trim
from epr_assets.serving.turns import context_of


@dataclass(frozen=True)
class Conversation:
    system: str
    earlier: list[Turn]
    request: str
    reply: str
    context: str
    scope: str
    beginnings: list[int]
    """These are hashes of the conversation as it stood at each turn before the request."""
    end: int
    """This is the hash of the conversation up to its reply."""

    def own_system(self, instruction: str) -> str:
        """Give what the system message says beyond the instruction."""
        shares_it = f"{self.system}\n".startswith(f"{instruction}\n")
        return trim(self.system[len(instruction) :]) if shares_it else self.system

    def example(self, instruction: str) -> Example:
        own = self.own_system(instruction)
        earlier = context_of([{"role": turn.role, "content": turn.text} for turn in self.earlier])
        context = "\n".join(filter(None, [self.context, own and f"system: {own}", earlier]))
        return Example(self.request, self.reply, context, scope=self.scope)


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
        begun = {beginning for conversation in answered for beginning in conversation.beginnings}
        asked = [conversation for conversation in answered if conversation.request]
        self.conversations = [conversation for conversation in asked if conversation.end not in begun]
        self.left_out = {
            "with no reply": len(table.rows) - len(answered),
            "with no input": len(answered) - len(asked),
            "continued in another row": len(asked) - len(self.conversations),
        }

    def instruction(self) -> str:
        """Give the system message that all rows share, or else the lines with which all of them begin."""
        systems = {conversation.system for conversation in self.conversations}
        lines = zip(*(system.split("\n") for system in systems), strict=False)
        return "\n".join(same[0] for same in takewhile(lambda same: len(set(same)) == 1, lines)).rstrip()

    def tool_lists(self) -> list[list[Tool]]:
        """Give the different lists of tools that rows have, the commonest first, whatever the order of the rows."""
        lists = []
        for cell in sorted(self._tool_cells, key=lambda cell: (-self._tool_cells[cell], cell)):
            try:
                lists.append(read_tools(parse_cell(cell, "the list of tools", self._is_parquet) or []))
            except EprError as error:
                raise EprError(f"{self._path}: on {self._tool_places[cell]}, {error}") from error
        return [tools for tools in lists if tools]

    def _read_row(self, row: dict[str, str], place: str) -> Conversation | None:
        try:
            turns = read_turns(parse_cell(row["chat"].strip() or "[]", "the chat", self._is_parquet))
            if conversation := _last_exchange(turns, row):
                example = conversation.example("")
                for text in (example.input, example.output, example.context):
                    check_cell(text, "its example")
                    check_characters(text, "the chat")
        except EprError as error:
            raise EprError(f"{self._path}: on {place}, {error}") from error
        return conversation


def beside_chats() -> list[Column]:
    """Return the columns that belong to a chat wherever they stand beside it."""
    return [Column(name, aliases=(name,), required=False) for name in ("system", "tools", "functions")]


def _last_exchange(turns: Sequence[Turn], row: dict[str, str]) -> Conversation | None:
    request, found = None, None
    for at, turn in enumerate(turns):
        if turn.role == "user":
            request = at
        if request is None or turn.role != "assistant" or not turn.text or not turn.teaches:
            continue
        # Text may announce a call or report its result. The first call is what the request itself led to.
        if not found or found[0] != request or (turn.is_call and not turns[found[1]].is_call):
            found = request, at
    if not found:
        return None
    request, reply = found
    systems = [trim(row.get("system", "")), *(turn.text for turn in turns[:reply] if turn.role == "system")]
    system = "\n\n".join(dict.fromkeys(filter(None, systems)))
    context, scope = trim(row.get("context", "")), row.get("scope", "").strip()
    # A system message may hold the time, which differs between the requests of one conversation.
    hashes = list(accumulate(turns[: reply + 1], _extended, initial=hash((scope, context))))
    earlier = list(turns[:request])
    return Conversation(
        system, earlier, turns[request].text, turns[reply].text, context, scope, hashes[1 : request + 1], hashes[-1]
    )


def _extended(so_far: int, turn: Turn) -> int:
    return so_far if turn.role == "system" else hash((so_far, turn.role, turn.text))
