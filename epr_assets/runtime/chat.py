"""Chat turns and tool calls, in OpenAI's format, and their form as text.

A tool call is kept as one line of JSON, so that it can be searched, scored and judged like any other output.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from epr_assets.errors import EprError
from epr_assets.runtime.example import trim

Tool = dict[str, Any]
"""A tool is defined as in OpenAI's API: `{"type": "function", "function": {"name": ..., "parameters": ...}}`."""

Call = dict[str, Any]
"""A call has the keys `name` and `arguments`."""


def calls_text(functions: Iterable[Mapping[str, Any]]) -> str:
    """Write one call as a JSON object, and several as a list. Arguments that are not valid JSON stay a string."""
    calls = [{"name": function["name"], "arguments": _parsed(function.get("arguments"))} for function in functions]
    return json.dumps(calls[0] if len(calls) == 1 else calls, ensure_ascii=False)


def read_calls(output: str) -> list[Call]:
    """Give the calls that an output holds, or none if it is an ordinary reply."""
    value = _parsed(output)
    calls: list[Any] = value if isinstance(value, list) else [value]
    shaped = all(isinstance(call, dict) and call.keys() == {"name", "arguments"} for call in calls)
    return calls if shaped and all(isinstance(call["name"], str) for call in calls) else []


def describe_tools(tools: Sequence[Tool]) -> str:
    """Write the definitions as compact text, for an LM that has no format of its own for them."""
    lines = ['Tools, called as {"name": NAME, "arguments": {...}}:']
    for function in (tool["function"] for tool in tools):
        properties = (function.get("parameters") or {}).get("properties") or {}
        signature = f"{function['name']}({', '.join(_parameter(*item) for item in properties.items())})"
        about = " ".join(str(function.get("description") or "").split())
        lines.append(f"{signature}: {about}" if about else signature)
    return "\n".join(lines)


def _parameter(name: str, schema: object) -> str:
    """A parameter is taken to be a string unless its choices or its type are shown."""
    if not isinstance(schema, dict):
        return name
    kind = " | ".join(json.dumps(choice, ensure_ascii=False) for choice in schema.get("enum") or ())
    kind = kind or str(schema.get("type", "string"))
    return name if kind == "string" else f"{name}: {kind}"


def _parsed(value: object) -> object:
    if not isinstance(value, str):
        return {} if value is None else value
    try:
        return json.loads(value or "{}")
    except (ValueError, RecursionError):
        return value


Message = dict[str, Any]
"""A message is one turn of a chat. It has a `role` and a `content`, and may have `tool_calls` or a `tool_call_id`."""

INSTRUCTING_ROLES = ("system", "developer")
TOOL_RESULT = "ok"
"""An API refuses a call that has no result, and the examples keep none, so this stands in."""


def turn_text(turn: Mapping[str, Any]) -> str:
    """Give a turn's tool calls if it has any, and else its text, without blocks such as images."""
    try:
        if calls := turn.get("tool_calls"):
            return calls_text(call.get("function", call) for call in calls)
        if call := turn.get("function_call"):
            return calls_text([call])
        content = turn.get("content") or ""
        if not isinstance(content, str):
            texts = (block if isinstance(block, str) else block.get("text") for block in content)
            content = "\n".join(filter(None, texts))
    except (AttributeError, KeyError, TypeError) as error:
        raise EprError(
            "A turn needs a content that is text or a list of blocks, or tool_calls that each name a function."
        ) from error
    return trim(content.replace("\r\n", "\n"))


def context_of(turns: Sequence[Mapping[str, Any]]) -> str:
    """Write the earlier turns of a chat as an example's context. System turns are not part of it."""
    if not all(isinstance(turn, Mapping) and isinstance(turn.get("role"), str) for turn in turns):
        raise EprError('Give earlier turns as a list of {"role": ..., "content": ...}.')
    return "\n".join(f"{turn['role']}: {turn_text(turn)}" for turn in turns if turn["role"] not in INSTRUCTING_ROLES)


def example_outputs(prompt: str | Sequence[Message]) -> list[str]:
    """Give the outputs that a chat shows as the assistant's turns. A text prompt has no turns."""
    return [] if isinstance(prompt, str) else [turn_text(turn) for turn in prompt if turn["role"] == "assistant"]


def call_turns(calls: Iterable[Call], numbers: Iterator[int]) -> list[Message]:
    """Give the assistant's turn that makes the calls, and then a result for each."""
    made = [{"id": call_id(next(numbers)), "type": "function", "function": _function(call)} for call in calls]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": TOOL_RESULT} for call in made]
    return [{"role": "assistant", "content": None, "tool_calls": made}, *results]


def call_id(number: int) -> str:
    """Nine letters and digits suit every API: Mistral's takes no other form of id."""
    return f"call{number:05}"


def _function(call: Call) -> dict[str, str]:
    arguments = call["arguments"]
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"name": call["name"], "arguments": text}
