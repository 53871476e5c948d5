"""Brings any provider's definitions of tools into OpenAI's chat form, or derives them from calls."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from epr_assets.data.tables.read import naming_faults, reading_text
from epr_assets.data.tables.table import has_half_character
from epr_assets.errors import EprError
from epr_assets.runtime.chat import Call, Tool

_SHAPE = 'Write a list of {"name": ..., "description": ..., "parameters": {"type": "object", "properties": {...}}}.'
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema")
_FUNCTION_KEYS = ("type", "function", "custom", "toolSpec", "name", "description", *_SCHEMA_KEYS)
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def read_tools_file(path: Path) -> list[Tool]:
    with naming_faults(path), reading_text(path) as text:
        try:
            tools, built_in = read_tools(json.loads(text) if text.strip() else [])
        except ValueError as error:
            raise EprError(f"it is not valid JSON ({error}). {_SHAPE}") from error
        if built_in:
            raise EprError(f"a tool is of the type {built_in[0]!r}. Keep only functions.")
        if not tools:
            raise EprError(f"it defines no tools. {_SHAPE}")
        return tools


def read_tools(value: object) -> tuple[list[Tool], list[str]]:
    """Read a list of definitions, an object that holds one, or a single definition.

    Also return the types of the provider's built-in tools, such as `web_search`, which no other LM could be offered.
    """
    if isinstance(value, dict):
        value = next((value[key] for key in ("tools", "functions") if key in value), [value])
    if not isinstance(value, list):
        raise EprError(f"the tools are not a list. {_SHAPE}")
    functions, built_in = [], []
    for number, tool in enumerate(value, 1):
        match tool:
            case {"functionDeclarations": [*declared]} | {"function_declarations": [*declared]}:
                functions += [_function(_with_lower_types(one), number) for one in declared]
            case {"toolSpec": {"inputSchema": {"json": schema}} as spec}:
                functions.append(_function({**spec, "parameters": schema}, number))
            case {"type": str(kind)} if kind not in ("function", "custom"):
                built_in.append(kind[:40])
            case dict() if tool and tool.keys().isdisjoint(_FUNCTION_KEYS):
                # Gemini and Bedrock name a built-in tool by its key, as in {"googleSearch": {}}.
                built_in += [key[:40] for key, options in tool.items() if options is not None]
            case _:
                functions.append(_function(tool, number))
    for name, count in Counter(function["name"] for function in functions).items():
        if count > 1:
            raise EprError(f"{count} tools are called {name!r}. Keep one of them.")
    if has_half_character(json.dumps(functions, ensure_ascii=False)):
        raise EprError("a tool has half of a character (a lone \\ud800 to \\udfff escape). Remove it.")
    return [{"type": "function", "function": function} for function in functions], built_in


def merge_tools(lists: Iterable[list[Tool]]) -> list[Tool]:
    """Return every tool once, as the first list that has it defines it."""
    merged: dict[str, Tool] = {}
    for tools in lists:
        for tool in tools:
            merged.setdefault(tool["function"]["name"], tool)
    return list(merged.values())


def derive_tools(calls: Iterable[Call]) -> list[Tool]:
    """Define each tool by the names and types of the arguments that it was given. None of them is required."""
    seen: dict[str, dict[str, list[object]]] = defaultdict(lambda: defaultdict(list))
    for call in calls:
        values = seen[call["name"]]
        for name, value in call["arguments"].items() if isinstance(call["arguments"], dict) else ():
            values[name].append(value)
    functions = []
    for name, values in sorted(seen.items()):
        properties = {argument: _schema(values[argument]) for argument in sorted(values)}
        functions.append({"name": name, "parameters": {"type": "object", "properties": properties}})
    return [{"type": "function", "function": function} for function in functions]


def _function(tool: object, number: int) -> dict[str, Any]:
    given = tool.get("function", tool.get("custom", tool)) if isinstance(tool, dict) else None
    if not isinstance(given, dict) or not isinstance(name := given.get("name"), str) or not name.strip():
        raise EprError(f"tool {number} has no name. {_SHAPE}")
    schema: Any = next((given[key] for key in _SCHEMA_KEYS if given.get(key) is not None), {})
    if not _is_object_schema(schema):
        raise EprError(f"the parameters of the tool {name!r} are not the JSON Schema of an object. {_SHAPE}")
    if not isinstance(given.get("description") or "", str):
        raise EprError(f"the description of the tool {name!r} is not text. {_SHAPE}")
    parameters: dict[str, Any] = {"type": "object", "properties": {}} | schema
    # A table that has been through Arrow gives each tool the parameters of all others, as nulls.
    parameters["properties"] = {key: item for key, item in parameters["properties"].items() if item is not None}
    function = {"name": name, "description": given.get("description"), "parameters": parameters}
    return {key: value for key, value in (function | {"strict": given.get("strict")}).items() if value is not None}


def _with_lower_types(value: Any) -> Any:
    """Gemini writes JSON Schema's types in capitals."""
    if not isinstance(value, dict):
        return value
    return {
        key: item.lower() if key == "type" and isinstance(item, str) else _with_lower_types(item)
        for key, item in value.items()
    }


def _is_object_schema(schema: object) -> bool:
    if not isinstance(schema, dict) or (schema and not schema.keys() & {"type", "properties"}):
        return False
    properties = schema.get("properties", {})
    if schema.get("type", "object") != "object" or not isinstance(properties, dict):
        return False
    return all(isinstance(item.get("enum") or [], list) for item in properties.values() if isinstance(item, dict))


def _schema(values: list[Any]) -> dict[str, Any]:
    types = {_TYPES[type(value)] for value in values if value is not None}
    kinds = sorted(types - {"integer"} if "number" in types else types) or ["string"]
    schema: dict[str, Any] = {"type": kinds[0] if len(kinds) == 1 else kinds}
    if "array" in kinds:
        # OpenAI's API refuses an array whose items are not described.
        schema["items"] = _schema([item for value in values if isinstance(value, list) for item in value])
    return schema
