"""Converts a list of any provider's turns, items or blocks into OpenAI's chat turns.

Known are OpenAI's chat and Responses APIs, ShareGPT, Anthropic, Bedrock, Gemini, LangChain, OpenTelemetry and
TensorZero. They differ only in the names of the same few things: who speaks, a text, a call and a call's result.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from epr_assets.data.tables.table import as_text
from epr_assets.errors import EprError
from epr_assets.runtime.chat import Message

ATTACHMENT: Message = {"role": "attachment", "content": ""}
"""Stands before a turn in which the assistant was shown an image, or anything else that is not text."""
SHAPE = 'Write a chat as a list of turns, each {"role": ..., "content": ...} or {"from": ..., "value": ...}.'

_SPEAKERS = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "chatgpt", "model", "bot", "bard", "bing", "ai", "function_call", "tool_call"),
    "tool": ("tool", "function", "observation", "tool_response", "function_response", "ipython"),
}
# A block's kind is its `type` or, for Bedrock and Gemini, its key.
_BLOCKS = {
    "text": "text input_text output_text raw_text template json",
    "call": "tool_use tool_call function_call custom_tool_call toolUse functionCall",
    "result": "tool_result tool_call_response function_call_output custom_tool_call_output toolResult "
    "functionResponse function_response",
    "reasoning": "reasoning thinking redacted_thinking thought reasoningContent",
    "media": "image image_url input_image audio input_audio video file input_file document blob uri "
    "inlineData inline_data fileData file_data",
    "built-in": "executableCode executable_code codeExecutionResult code_execution_result",
    "mark": "cachePoint citationsContent thoughtSignature thought_signature",
}
_ROLES = {speaker: role for role, speakers in _SPEAKERS.items() for speaker in speakers}
_KINDS = {name: kind for kind, names in _BLOCKS.items() for name in names.split()}
_PLAIN_ROLES = ("system", "user", "assistant")
_CONTENT_KEYS = ("content", "value", "parts")
_ID_KEYS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "id")
_THINKING = re.compile(r"\A\s*<think>.*?</think>\s*", re.DOTALL)


def role_of(item: Any) -> str | None:
    """Return the role of what is evidently a turn, or a call, a result or a text on its own. Else return None."""
    match item:
        case {"role": str(speaker)} | {"from": str(speaker)} | {"type": "human" | "ai" as speaker}:
            speaks = not {*_CONTENT_KEYS, "tool_calls", "function_call"}.isdisjoint(item)
            return _ROLES.get(speaker.strip().lower()) if speaks else None
        case {"parts": [{"text": _} | {"inlineData": _} | {"inline_data": _}, *_], **others} if not any(
            others.values()
        ):
            return "user"  # Gemini's role may be left out.
        case {"type": str(name)} if _KINDS.get(name) == "result":
            return "tool"
        case {"type": "text", "text": str()} | {"type": "reasoning" | "thinking" | "thought"}:
            return "assistant"
        case {"type": str(name), "name": str()} if _KINDS.get(name) == "call":
            return "assistant"
    return None


def read_turns(items: Iterable[object], dropped: Counter[str]) -> list[Message]:
    """Return the items as turns whose content is text, and count in `dropped` whatever they lose."""
    turns: list[Message] = []
    open_reply: Message | None = None
    for number, item in enumerate(items, 1):
        fields = item if isinstance(item, dict) else {}
        if len(fields) == 2 and fields.get("role") in _PLAIN_ROLES and _needs_no_change(fields.get("content")):
            turns.append(fields)
            open_reply = None
            continue
        speaker = fields.get("role") or fields.get("from") or ("user" if "parts" in fields else None)
        kind = str(fields.get("type"))
        if isinstance(speaker, str) or kind in ("human", "ai", "system", "tool"):
            turns += _read_turn(str(speaker or kind).strip().lower(), fields, number, dropped)
            open_reply = None
        elif kind in _KINDS or kind.endswith(("_call", "_output", "_tools", "_reference")):
            # The items of one reply, such as its parallel calls, stand in the list one by one.
            reply = open_reply or {"role": "assistant", "content": ""}
            if results := _read_blocks([item], reply, number, dropped):
                turns += results
                open_reply = None
            elif not open_reply and (reply["content"] or "tool_calls" in reply):
                turns.append(open_reply := reply)
        else:
            raise EprError(f"turn {number} does not say who speaks. {SHAPE}")
    return turns


def _needs_no_change(content: object) -> bool:
    return isinstance(content, str) and "<think>" not in content


def link_results(turns: list[Message]) -> None:
    """Give every call an id and every result that of its call. Gemini and ShareGPT pair them by order alone."""
    waiting: list[str] = []
    for at, turn in enumerate(turns):
        if calls := turn.get("tool_calls"):
            for number, call in enumerate(calls):
                call["id"] = call["id"] or f"call_{at}_{number}"
            waiting = [call["id"] for call in calls]
        elif turn["role"] == "tool" and waiting:
            named = turn.get("tool_call_id")
            turn["tool_call_id"] = waiting.pop(waiting.index(named) if named in waiting else 0)


def _read_turn(speaker: str, item: dict[str, Any], number: int, dropped: Counter[str]) -> list[Message]:
    if speaker not in _ROLES:
        raise EprError(f"turn {number} has the role {speaker[:40]!r}. Call it system, user, assistant or tool.")
    turn: Message = {"role": _ROLES[speaker], "content": ""}
    content, calls = _first(item, _CONTENT_KEYS), item.get("tool_calls") or item.get("function_call")
    if speaker in ("function_call", "tool_call"):
        content, calls = None, content
    results = []
    if isinstance(content, list) and (turn["role"] != "tool" or _are_blocks(content)):
        results = _read_blocks(content, turn, number, dropped)
    elif content is not None:
        turn["content"] = as_text(content)
    if calls and (calls := _calls(calls, number)):
        turn["tool_calls"] = calls
    if turn["role"] == "tool" and (call_id := _first(item, _ID_KEYS)):
        turn["tool_call_id"] = str(call_id)
    if isinstance(item.get("name"), str) and "role" in item:
        turn["name"] = item["name"]
    if turn["role"] == "assistant":
        turn["content"], thoughts = _THINKING.subn("", turn["content"])
        dropped["blocks of reasoning"] += thoughts + bool(item.get("reasoning_content"))
        if item.get("weight") == 0:
            turn["weight"] = 0
        # A turn in OpenAI's format is evaluated as it was logged.
        if calls and content is None:
            turn["content"] = None
    return results if results and not turn["content"] and "tool_calls" not in turn else [*results, turn]


def _read_blocks(blocks: list[Any], turn: Message, number: int, dropped: Counter[str]) -> list[Message]:
    """Add the blocks' texts and calls to the turn, and return the turns that go before it: results and attachments."""
    before: list[Message] = []
    for block in blocks:
        name, body = _unwrap(block, number)
        kind = _KINDS.get(name) or ("text" if isinstance(body.get("text"), str) else "media")
        if kind == "text":
            # A reply is cut into blocks at its citations, even inside a sentence.
            gap = "\n" if turn["content"] and turn["role"] != "assistant" else ""
            turn["content"] += gap + as_text(_first(body, ("text", "content", "value", "json", "arguments")) or "")
        elif kind == "call":
            turn.setdefault("tool_calls", []).extend(_calls(body, number))
        elif kind == "result":
            content = _first(body, ("content", "output", "response", "result"))
            before += _read_turn("tool", {**body, "content": content}, number, dropped)
        elif kind == "media" and turn["role"] != "assistant":
            before.append(ATTACHMENT)
        elif kind != "mark":
            dropped["blocks of reasoning" if kind == "reasoning" else f"blocks of the type {name[:40]!r}"] += 1
    return before


def _unwrap(block: object, number: int) -> tuple[str, dict[str, Any]]:
    """Return the name of a block's kind, and the object that holds its fields."""
    match block:
        case str(text) | {"guardContent": {"text": {"text": text}}}:
            return "text", {"text": text}
        case {"guardContent": {"image": _}}:
            return "image", {}
        case {"citationsContent": {"content": [*parts]}}:
            return "text", {"text": "".join(as_text(_unwrap(part, number)[1].get("text") or "") for part in parts)}
    if isinstance(block, dict):
        if isinstance(block.get("type"), str):
            return block["type"], block
        if block.get("thought"):
            return "thought", block
        # Gemini's signature may stand before the content that it signs.
        keys = [key for key, value in block.items() if key in _KINDS and key != "thought" and value is not None]
        if key := min(keys, key=lambda key: _KINDS[key] == "mark", default=None):
            return key, block[key] if isinstance(block[key], dict) and _KINDS[key] != "text" else block
    raise EprError(f"turn {number} needs a content that is text or a list of blocks, each with a type.")


def _are_blocks(content: list[Any]) -> bool:
    """Tell a tool's blocks from its data, which may be any list."""
    return bool(content) and all(
        isinstance(item, dict)
        and (str(item.get("type")) in _KINDS or (len(item) == 1 and item.keys() <= _KINDS.keys()))
        for item in content
    )


def _calls(calls: Any, number: int) -> list[dict[str, Any]]:
    """Return one call or several in OpenAI's form, whichever way the log wraps them."""
    if isinstance(calls, str):
        try:
            calls = json.loads(_THINKING.sub("", calls))
        except ValueError as error:
            raise EprError(f"the call in turn {number} is not valid JSON ({error}). Correct it.") from error
    read = []
    for call in calls if isinstance(calls, list) else [calls]:
        function = call.get("function") or call.get("custom") or call if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(name := _first(function, ("name", "raw_name")), str):
            raise EprError(f'a call in turn {number} names no function. Write it as {{"name": ..., "arguments": ...}}.')
        arguments = as_text(_first(function, ("arguments", "parameters", "input", "args", "raw_arguments")) or {})
        if "\\ud" in arguments.lower():
            # Unescaped, half a character meets the same check as in any other text.
            with suppress(ValueError):
                arguments = as_text(json.loads(arguments))
        function = {"name": name, "arguments": arguments}
        read.append({"id": str(_first(call, _ID_KEYS) or ""), "type": "function", "function": function})
    return read


def _first(fields: dict[str, Any], keys: Iterable[str]) -> Any:
    for key in keys:
        if (value := fields.get(key)) is not None:
            return value
    return None
