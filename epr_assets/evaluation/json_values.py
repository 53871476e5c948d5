"""Compares outputs by value, not by spelling: JSON, tool calls and sets of labels, in a Markdown fence or not."""

import json
import re
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from decimal import Decimal
from typing import Any

_FENCED = re.compile(r"(`{3,}+|~{3,}+)(?:[\w+#.-]*[ \t]*\r?\n|(?i:json)(?=[\s{\[]))?(.*)\1", re.DOTALL)
_START_OF_A_CALL = re.compile(r'<tool_call>|\[TOOL_CALLS\]|\[?\s*\{\s*"(?:name|arguments|function)"\s*:')
_NOT_JSON = (ValueError, ArithmeticError, RecursionError)
# Floats would make long numbers equal that differ in their last digits.
_DECODER = json.JSONDecoder(parse_int=Decimal, parse_float=Decimal, parse_constant=float)


def unfenced(text: str) -> str:
    """Strip the text, and remove a Markdown code fence that encloses all of it."""
    fenced = _FENCED.fullmatch(text.strip())
    return (fenced[2] if fenced else text).strip()


def same_json(gold: str, prediction: str) -> bool:
    """Compare two JSON texts by value. Text that is not JSON must match exactly."""
    try:
        return _meaning(gold) == _meaning(prediction)
    except _NOT_JSON:
        return unfenced(gold) == unfenced(prediction)


def same_items(gold: str, prediction: str) -> bool:
    """Compare two sets, each a JSON list or text divided by commas, semicolons, bars or line breaks."""
    return _items(gold) == _items(prediction)


def is_structured(text: str) -> bool:
    """Tell whether the text is a JSON object or list."""
    with suppress(*_NOT_JSON):
        return unfenced(text).startswith(("{", "[")) and isinstance(_load(text), dict | list)
    return False


def is_call(text: str) -> bool:
    """Tell whether the text is one or more tool calls."""
    with suppress(*_NOT_JSON):
        return bool(_calls(_load(text)))
    return False


def attempts_call(text: str) -> bool:
    """Tell whether the text is a tool call, or starts as one and is malformed or cut off."""
    return is_call(text) or bool(_START_OF_A_CALL.match(unfenced(text)))


def _load(text: str) -> Any:
    return _DECODER.decode(unfenced(text))


def _meaning(text: str) -> Hashable:
    value = _load(text)
    return ("calls", frozenset(Counter(calls).items())) if (calls := _calls(value)) else _frozen(value)


def _items(text: str) -> frozenset[Hashable]:
    with suppress(*_NOT_JSON):
        if isinstance(value := _load(text), list):
            return frozenset(_call(item) or _frozen(item) for item in value)
    return frozenset(filter(None, map(str.strip, re.split(r"[,;|\n\uff0c\u3001]", unfenced(text)))))


def _calls(value: object) -> list[Hashable]:
    calls = [_call(item) for item in (value if isinstance(value, list) else [value])]
    return calls if all(calls) else []


def _call(value: object) -> Hashable:
    """Return a call's name and arguments without the API's id, or None for any other value."""
    if isinstance(value, dict) and "function" in value and value.keys() <= {"id", "type", "index", "function"}:
        value = value["function"]
    if not isinstance(value, dict) or value.keys() != {"name", "arguments"}:
        return None
    arguments = {} if value["arguments"] in (None, "") else value["arguments"]
    if isinstance(arguments, str):
        with suppress(*_NOT_JSON):
            arguments = _load(arguments)
    # Under a strict schema, a model writes null for each optional argument that it does not use.
    return _frozen(value["name"]), _frozen(arguments, keep_null=False)


def _frozen(value: object, keep_null: bool = True) -> Hashable:
    if isinstance(value, dict):
        kept = (item for item in value.items() if keep_null or item[1] is not None)
        return "object", frozenset((key, _frozen(item, keep_null)) for key, item in kept)
    if isinstance(value, list):
        return "list", tuple(_frozen(item, keep_null) for item in value)
    # In Python, True equals 1 and NaN does not equal itself.
    return value if isinstance(value, str | Decimal) else ("constant", repr(value))
