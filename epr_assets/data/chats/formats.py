"""A logged chat, in OpenAI's format or ShareGPT's, becomes a list of plain turns here."""

import json
import re
from dataclasses import dataclass
from typing import Any

from epr_assets.errors import EprError
from epr_assets.runtime.chat import turn_text

_SPEAKERS = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "model", "bot", "bard", "bing", "ai", "function_call", "tool_call"),
    "tool": ("tool", "observation", "tool_response", "function_response", "ipython"),
    "function": ("function",),
}
_ROLES = {speaker: role for role, speakers in _SPEAKERS.items() for speaker in speakers}
_REASONING = re.compile(r"\A\s*<think>.*?</think>\s*", re.DOTALL)
_SHAPE = 'Write a chat as a list of turns, each {"role": ..., "content": ...} or {"from": ..., "value": ...}.'


@dataclass(frozen=True)
class Turn:
    role: str
    text: str
    is_call: bool = False
    teaches: bool = True
    """A fine-tuning file gives the weight 0 to a reply that is not to be learned from."""


def parse_cell(cell: str, what: str, drop_nulls: bool = False) -> Any:
    """Read a cell of JSON. Parquet gives every object each key that any has, and `drop_nulls` undoes that."""
    try:
        return json.loads(cell, object_hook=_without_nulls if drop_nulls else None)
    except (ValueError, RecursionError) as error:
        if re.match(r"\s*\[\s*\{'", cell):
            raise EprError(f"{what} is in Python's notation, not JSON. Write it with json.dumps.") from error
        raise EprError(f"{what} is not valid JSON ({error}). Correct it, or export the file again.") from error


def read_turns(chat: object) -> list[Turn]:
    if not isinstance(chat, list):
        raise EprError(f"the chat is not a list. {_SHAPE}")
    return [_read_turn(turn, number) for number, turn in enumerate(chat, 1)]


def _read_turn(turn: object, number: int) -> Turn:
    if not isinstance(turn, dict) or not isinstance(speaker := turn.get("role") or turn.get("from"), str):
        raise EprError(f"turn {number} does not say who speaks. {_SHAPE}")
    speaker = speaker.strip().lower()
    if speaker not in _ROLES:
        raise EprError(f"turn {number} has the role {speaker[:40]!r}. Call it system, user, assistant or tool.")
    role, content = _ROLES[speaker], turn.get("value") if turn.get("content") is None else turn["content"]
    calls = turn.get("tool_calls") or turn.get("function_call") or _blocks(content, "tool_use")
    if speaker in ("function_call", "tool_call"):
        calls = content
    if results := _blocks(content, "tool_result"):
        role, content = "tool", [turn_text(result) for result in results]
    if functions := _functions(calls, number):
        return Turn(role, turn_text({"tool_calls": functions}), True, turn.get("weight") != 0)
    if isinstance(content, dict | int | float) or (role == "tool" and not results and _is_data(content)):
        content = json.dumps(content, ensure_ascii=False)
    text = turn_text({"content": content})
    return Turn(role, _REASONING.sub("", text) if role == "assistant" else text, False, turn.get("weight") != 0)


def _functions(calls: Any, number: int) -> list[dict[str, Any]]:
    """Give each call's name and arguments, whichever way the log wraps them."""
    if isinstance(calls, str) and calls:
        calls = parse_cell(_REASONING.sub("", calls), f"the call in turn {number}")
    functions = []
    for call in calls if isinstance(calls, list) else filter(None, [calls]):
        function = call.get("function") or call if isinstance(call, dict) else None
        if not isinstance(function, dict) or not function.get("name") or not isinstance(function["name"], str):
            raise EprError(f'a call in turn {number} names no function. Write it as {{"name": ..., "arguments": ...}}.')
        given = (function[key] for key in ("arguments", "parameters", "input", "args") if key in function)
        arguments: object = next(given, {})
        functions.append({"name": function["name"], "arguments": arguments})
    return functions


def _blocks(content: object, kind: str) -> list[dict[str, Any]]:
    """Anthropic's logs keep calls and their results among the blocks of a turn's content."""
    blocks = content if isinstance(content, list) else []
    return [block for block in blocks if isinstance(block, dict) and block.get("type") == kind]


def _is_data(content: object) -> bool:
    return isinstance(content, list) and not _blocks(content, "text")


def _without_nulls(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if value is not None}
