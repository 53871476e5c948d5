"""Reads the rows of a log as conversations: each row's request, reply, system message and tools."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from epr_assets.data.conversations import Conversation
from epr_assets.data.logs import shapes
from epr_assets.data.logs.turns import ATTACHMENT, SHAPE, link_results, read_turns
from epr_assets.data.tables.columns import words_of
from epr_assets.data.tables.table import Record, Table, as_text, has_half_character
from epr_assets.data.tools import read_tools
from epr_assets.data.verdicts import REJECTED, Verdicts
from epr_assets.errors import EprError
from epr_assets.runtime.chat import Message, Tool
from epr_assets.runtime.words import trim

_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
_TOOL_KEYS = ("tools", "functions", "toolConfig", "tool_params", "model_parameters")


class LogReader:
    """Reads one table's rows. `left_out` counts the rows that teach nothing, and `dropped` what the others lose."""

    def __init__(
        self, table: Table, names: Mapping[str, str], verdicts: Verdicts, left_out: Counter[str], dropped: Counter[str]
    ) -> None:
        self._names = names
        self._verdicts = verdicts
        self._padded = table.pads_with_nulls
        self._left_out, self._dropped = left_out, dropped
        usual = {"".join(words_of(key)): key for key in (*_SYSTEM_KEYS, *_TOOL_KEYS)}
        free = (name for name in table.header if name not in names.values())
        self.fields = {usual[same]: name for name in free if (same := "".join(words_of(name))) in usual}
        """The columns that hold a request's other fields, such as its tools, by the field's name."""
        self.fields |= {"system": names["system"]} if "system" in names else {}
        self._last_tools: dict[str, tuple[object, list[Tool], list[str]]] = {}

    def conversations(self, record: Record, scope: str) -> Iterator[Conversation]:
        """Yield the row's conversation as it was logged and, if it was corrected, as it should have been."""
        try:
            request = self._cell(record, self._names.get("chat") or self._names["input"])
            fields = {key: record.cells.get(name) for key, name in self.fields.items()}
            fields |= request if isinstance(request, dict) else {}
            asked, answer, fault = self._sides(request, record)
            fault = REJECTED if self._verdicts.rejects(record) else fault
            corrected = self._reply(self._cell(record, self._verdicts.correction)) if self._verdicts.correction else []
            versions = self._versions([*self._system(fields), *asked], answer, corrected, fault)
            tools = self._tools(fields, scope)
        except EprError as error:
            raise EprError(f"{record.place}: {error}") from error
        for turns in versions:
            _check_texts(record, turns)
            link_results(turns)
            yield Conversation(turns, tools, scope, trim(record.text(self._names.get("context"))), record.line)

    def _sides(self, request: Any, record: Record) -> tuple[list[Message], list[Message], str]:
        """Return the turns that were given, those that a verdict judges (the reply, or a whole chat), and any fault."""
        asked = self._request(request)
        if "chat" in self._names:
            return [], asked, ""
        reply = self._cell(record, self._names["output"])
        answer = self._reply(reply)
        fault = "cut off" if shapes.is_cut_off(reply) else ""
        # An agent's framework may return the whole conversation as its result.
        if any(turn["role"] == "user" for turn in answer):
            return [turn for turn in asked if turn["role"] == "system"], answer, fault
        return asked[:-1] if answer == asked[-1:] else asked, answer, fault

    def _versions(
        self, asked: list[Message], answer: list[Message], corrected: list[Message], fault: str
    ) -> list[list[Message]]:
        """Return the lists of turns that a row gives, and count what it loses.

        A wrong reply stays in its conversation with the weight 0, so that no later row's history teaches it.
        """
        turns = asked + answer
        if ATTACHMENT in turns:
            self._left_out["whose request holds an image or another attachment"] += 1
            return _if_answered([_unlearnt(turn) if fault else turn for turn in turns[: turns.index(ATTACHMENT)]])
        if corrected:
            # A correction replaces the closing reply. Turns that end without one get it added.
            before = turns.copy()
            while len(before) > len(asked) and before[-1]["role"] == "assistant":
                before.pop()
            if len(before) == len(turns):
                return [before + corrected]
            self._dropped["replies that were corrected"] += 1
            return [list(map(_unlearnt, turns)), before + corrected]
        if fault or not any(turn["role"] == "assistant" for turn in answer):
            self._left_out[fault or "with no reply"] += 1
            return _if_answered([*asked, *map(_unlearnt, answer)])
        for at, turn in enumerate(turns):
            if "weight" in turn:
                self._dropped["replies with weight 0"] += 1
            elif "tool_calls" in turn and turn["content"] and at >= len(asked):
                self._dropped["texts beside a call"] += 1
        return [turns]

    def _cell(self, record: Record, column: str) -> Any:
        """Return a cell's value, parsed if it holds a chat, a request or a reply as JSON text. A blank cell is None."""
        cell = record.cells.get(column)
        if not isinstance(cell, str):
            return _without_nulls(cell) if self._padded else cell
        if not cell.strip():
            return None
        value = shapes.parsed(cell)
        # A text that merely holds JSON, such as a structured reply, keeps its spelling.
        return value if column == self._names.get("chat") or shapes.is_known(value) else cell

    def _request(self, value: Any) -> list[Message]:
        if value is None or (isinstance(value, list) and "chat" in self._names):
            return read_turns(value or (), self._dropped)
        if items := shapes.request_items(value):
            return read_turns(items, self._dropped)
        if (fault := shapes.unknown_shape(value)) or "chat" in self._names:
            raise EprError(fault or f"the chat is not a list. {SHAPE}")
        return [{"role": "user", "content": as_text(value)}]

    def _reply(self, value: Any) -> list[Message]:
        if value is None or shapes.is_error(value):
            return []
        if (items := shapes.reply_items(value)) is None:
            if fault := shapes.unknown_shape(value):
                raise EprError(fault)
            items = [{"role": "assistant", "content": as_text(value)}]
        return read_turns(items, self._dropped)

    def _system(self, fields: Mapping[str, Any]) -> list[Message]:
        """Return the system message that stands beside the turns, as a text, as blocks, or as Gemini's `parts`."""
        turns = []
        for value in filter(None, map(fields.get, _SYSTEM_KEYS)):
            match shapes.parsed(value):
                case {"parts": [*blocks]} | ([{"text": _} | {"type": "text"}, *_] as blocks):
                    value = blocks
                case _:
                    value = as_text(value)
            turns += read_turns([{"role": "system", "content": value}], self._dropped)
        return turns

    def _tools(self, fields: Mapping[str, Any], scope: str) -> list[Tool] | None:
        """Return a row's tools, or None if it names none. Those that repeat the scope's last row are not read again."""
        given = list(map(fields.get, _TOOL_KEYS))
        if not any(given):
            return [] if [] in given else None
        if scope not in self._last_tools or self._last_tools[scope][0] != given:
            self._last_tools[scope] = given, *read_tools(self._definitions(given))
        _, tools, built_in = self._last_tools[scope]
        for kind in built_in:
            self._dropped[f"built-in tools of the type {kind!r}"] += 1
        return tools or None

    def _definitions(self, given: list[Any]) -> Any:
        tools, functions, *holders = (shapes.parsed(_without_nulls(one) if self._padded else one) for one in given)
        held = (one.get("tools") or one.get("tools_available") for one in holders if isinstance(one, dict))
        return next(filter(None, (tools, functions, *held)), [])


def _unlearnt(turn: Message) -> Message:
    return turn | {"weight": 0} if turn["role"] == "assistant" else turn


def _if_answered(turns: list[Message]) -> list[list[Message]]:
    return [turns] if any(turn["role"] == "assistant" for turn in turns) else []


def _check_texts(record: Record, turns: list[Message]) -> None:
    """Apply the limits of a cell to each turn. A tool's result may be longer, as an example keeps only part of it."""
    for turn in turns:
        if turn["role"] != "tool" or has_half_character(turn["content"]):
            record.check(turn["content"] or "")
        for call in turn.get("tool_calls", ()):
            record.check(call["function"]["name"] + call["function"]["arguments"])


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
