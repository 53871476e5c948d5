"""The metric `json` compares what two texts of JSON hold, and not how they are spelled."""

import json
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from epr_assets.runtime.chat import read_calls

_FENCED = re.compile(r"(```+|~~~+)(?:[A-Za-z]\w*(?=[\s{\[]))?(.*)\1", re.DOTALL)
_NOT_JSON = (ValueError, ArithmeticError, RecursionError)


def same_json(gold: str, prediction: str) -> bool:
    """A gold output that is not JSON has to be matched exactly."""
    try:
        return _meaning(gold) == _meaning(prediction)
    except _NOT_JSON:
        return gold.strip() == prediction.strip()


def are_json(outputs: Sequence[str]) -> bool:
    """Tell whether any of the outputs is a tool call, or most are JSON objects or lists."""
    structured = 0
    for output in outputs:
        with suppress(*_NOT_JSON):
            structured += isinstance(_load(output), dict | list)
    return structured > len(outputs) / 2 or any(map(read_calls, outputs))


def _load(text: str) -> Any:
    fenced = _FENCED.fullmatch(text.strip())
    # Floats would make long numbers equal that differ in their last digits.
    return json.loads(fenced[2] if fenced else text, parse_int=Decimal, parse_float=Decimal, parse_constant=float)


def _meaning(text: str) -> Hashable:
    value = _load(text)
    calls = [_call(item) for item in (value if isinstance(value, list) else [value])]
    return ("calls", frozenset(Counter(calls).items())) if calls and all(calls) else _frozen(value)


def _call(value: object) -> Hashable:
    """Give a call's name and arguments, or None for any other value. The id that an API gives it does not count."""
    if isinstance(value, dict) and "function" in value and value.keys() <= {"id", "type", "index", "function"}:
        value = value["function"]
    if not isinstance(value, dict) or value.keys() != {"name", "arguments"}:
        return None
    arguments = {} if value["arguments"] in (None, "") else value["arguments"]
    if isinstance(arguments, str):
        with suppress(*_NOT_JSON):
            arguments = _load(arguments)
    return _frozen(value["name"]), _frozen(arguments)


def _frozen(value: object) -> Hashable:
    if isinstance(value, dict):
        return "object", frozenset((key, _frozen(item)) for key, item in value.items())
    if isinstance(value, list):
        return "list", tuple(map(_frozen, value))
    # In Python, True equals 1 and NaN does not equal itself.
    return value if isinstance(value, str | Decimal) else ("constant", repr(value))
