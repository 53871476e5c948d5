"""A tool call is kept as one line of JSON, so that it can be searched, scored and judged like any other output."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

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
