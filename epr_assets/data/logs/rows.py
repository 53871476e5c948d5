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

    def __init__(self, table: Table, names: Mapping[str, str], verdicts: Verdicts) -> None:
        self.left_out, self.dropped = Counter[str](), Counter[str]()
        self._names, self._verdicts, self._padded = names, verdicts, table.pads_with_nulls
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
            corrected = self._reply(self._cell(record, self._verdicts.correction))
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
        answer, fault = self._reply(reply), "cut off" if shapes.is_cut_off(reply) else ""
        # An agent's framework may return the whole conversation as its result.
        if any(turn["role"] == "user" for turn in answer):
            return [turn for turn in asked if turn["role"] == "system"], answer, fault
        return asked[:-1] if answer == asked[-1:] else asked, answer, fault

    def _versions(
        self, asked: list[Message], answer: list[Message], corrected: list[Message], fault: str
    ) -> list[list[Message]]:
        """A wrong reply stays in its conversation with the weight 0, so that no later row's history teaches it."""
        turns = asked + answer
        replies = [at for at in range(len(asked), len(turns)) if turns[at]["role"] == "assistant"]
        if ATTACHMENT in turns:
            self.left_out["whose request holds an image or another attachment"] += 1
            return _if_answered([_unlearnt(turn) if fault else turn for turn in turns[: turns.index(ATTACHMENT)]])
        if corrected:
            self.dropped["replies that were corrected"] += bool(replies)
            before = turns[: replies[-1]] if replies else turns
            return [*_if_answered(list(map(_unlearnt, turns))), before + corrected]
        if fault or not replies:
            self.left_out[fault or "with no reply"] += 1
            return _if_answered([*asked, *map(_unlearnt, answer)])
        for at in replies:
            if "weight" in turns[at]:
                self.dropped["replies of the weight 0"] += 1
            elif "tool_calls" in turns[at] and turns[at]["content"]:
                self.dropped["texts beside a call"] += 1
        return [turns]

    def _cell(self, record: Record, column: str | None) -> Any:
        if (cell := record.cells.get(column) if column else None) is None:
            return None
        value = shapes.parsed(_without_nulls(cell) if self._padded else cell)
        # A text that merely holds JSON, such as a structured reply, keeps its spelling.
        is_json = isinstance(cell, str) and value is not cell and column != self._names.get("chat")
        if is_json and not (shapes.is_error(value) or shapes.request_items(value) or shapes.reply_items(value)):
            return cell
        return None if isinstance(value, str) and not value.strip() else value

    def _request(self, value: Any) -> list[Message]:
        if value is None or (isinstance(value, list) and "chat" in self._names):
            return read_turns(value or (), self.dropped)
        if items := shapes.request_items(value):
            return read_turns(items, self.dropped)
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
        return read_turns(items, self.dropped)

    def _system(self, fields: Mapping[str, Any]) -> list[Message]:
        """A system message beside the turns is a text, a list of blocks, or an object with `parts`."""
        turns = []
        for value in filter(None, map(fields.get, _SYSTEM_KEYS)):
            match shapes.parsed(value):
                case {"parts": [*blocks]} | ([{"text": _} | {"type": "text"}, *_] as blocks):
                    value = blocks
                case _:
                    value = as_text(value)
            turns += read_turns([{"role": "system", "content": value}], self.dropped)
        return turns

    def _tools(self, fields: Mapping[str, Any], scope: str) -> list[Tool] | None:
        """A log repeats its tools in every row, so those of a scope's last row are read only once."""
        given = [fields.get(key) for key in _TOOL_KEYS]
        if not any(given):
            return [] if [] in given else None
        if scope not in self._last_tools or self._last_tools[scope][0] != given:
            self._last_tools[scope] = given, *read_tools(self._definitions(given))
        _, tools, built_in = self._last_tools[scope]
        self.dropped.update(f"built-in tools of the type {kind!r}" for kind in built_in)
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
    """A tool's result may be of any length, since a demonstration keeps only part of it."""
    for turn in turns:
        if turn["role"] != "tool" or has_half_character(turn["content"]):
            record.check(turn["content"] or "")
        for call in turn.get("tool_calls", ()):
            record.check(call["function"]["name"] + call["function"]["arguments"])


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
