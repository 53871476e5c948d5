"""Chat turns and tool calls in OpenAI's format, their form as text, and which of a chat's turns search reads.

A tool call is kept as one line of JSON, so that it can be searched, scored and judged like any other output.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from epr_assets.errors import EprError
from epr_assets.runtime.words import trim

Tool = dict[str, Any]
"""A definition as in OpenAI's API: `{"type": "function", "function": {"name": ..., "parameters": ...}}`."""

Call = dict[str, Any]
"""A call has the keys `name` and `arguments`."""

Message = dict[str, Any]
"""One turn of a chat. It has a `role` and a `content`, and may have `tool_calls` or a `tool_call_id`."""

INSTRUCTING_ROLES = ("system", "developer")
TOOL_RESULT = "ok"
"""Stands in for the result of an example's call, since an API refuses a call that has none."""

OMITTED = "{...}"
"""Stands for a tool's result whose fields are not shown."""

RECENT_TURNS = 2
"""How many turns before the input are searched by. More found the right tool less often on SGD's training rows."""

_NO_RESULT = "(empty)"
_LONG_TURN, _SHORT_RESULT = 400, 120
_SPEAKER = re.compile(r"^(system|user|assistant|tool): ", re.MULTILINE)
_LIKE_A_SPEAKER = re.compile(r"\n(?=(?:system|user|assistant|tool): )")
_CALL_NAME = re.compile(r'\{"name": "([^"]*)", "arguments": ')
_encode = json.JSONEncoder(ensure_ascii=False).encode


class Turn(NamedTuple):
    """A message as text. The role is `system`, `user`, `assistant` or `tool`."""

    role: str
    text: str

    @property
    def is_call(self) -> bool:
        return self.role == "assistant" and bool(_CALL_NAME.match(self.text, self.text.startswith("[")))


def calls_text(functions: Iterable[Mapping[str, Any]]) -> str:
    """Write one call as a JSON object, and several as a list. Arguments that are not valid JSON stay a string."""
    calls = [{"name": function["name"], "arguments": parsed(function.get("arguments"))} for function in functions]
    return _encode(calls[0] if len(calls) == 1 else calls)


def read_calls(output: str) -> list[Call]:
    """Return the calls that an output holds, or none if it is an ordinary reply."""
    value = parsed(output) if "arguments" in output else None
    calls: list[Any] = value if isinstance(value, list) else [value]
    shaped = all(isinstance(call, dict) and call.keys() == {"name", "arguments"} for call in calls)
    return calls if shaped and all(isinstance(call["name"], str) for call in calls) else []


def parsed(value: object) -> Any:
    """Return the value that a JSON text holds, and any other text as it is. Nothing at all is an empty object."""
    if not isinstance(value, str):
        return {} if value is None else value
    try:
        return json.loads(value or "{}")
    except (ValueError, RecursionError):
        return value


def tool_names(tools: Iterable[Any]) -> set[str]:
    """Return the names of the functions among a request's `tools` or `functions`. Other kinds of tool have none."""
    functions = (tool.get("function", tool) for tool in tools if isinstance(tool, dict))
    return {str(function["name"]) for function in functions if isinstance(function, dict) and "name" in function}


def describe_tools(tools: Sequence[Tool]) -> str:
    """Write the definitions as compact text, for an LM that has no format of its own for them."""
    lines = ['Tools, called as {"name": NAME, "arguments": {...}}:']
    for function in (tool["function"] for tool in tools if "function" in tool):
        properties = (function.get("parameters") or {}).get("properties") or {}
        signature = f"{function['name']}({', '.join(_parameter(*item) for item in properties.items())})"
        about = " ".join(str(function.get("description") or "").split())
        lines.append(f"{signature}: {about}" if about else signature)
    return "\n".join(lines)


def _parameter(name: str, schema: object) -> str:
    """A parameter is taken to be a string unless its choices or its type are shown."""
    if not isinstance(schema, dict):
        return name
    kind = " | ".join(map(_encode, schema.get("enum") or ())) or str(schema.get("type", "string"))
    return name if kind == "string" else f"{name}: {kind}"


def turn_text(turn: Mapping[str, Any]) -> str:
    """Return a message's tool calls if it has any, and else its text, without blocks such as images."""
    try:
        if calls := turn.get("tool_calls"):
            return calls_text(map(_function_of, calls))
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


def _function_of(call: Any) -> Any:
    if custom := call.get("custom"):
        return {"name": custom["name"], "arguments": custom.get("input")}
    return call.get("function", call)


def instructs(message: object) -> bool:
    return isinstance(message, dict) and message.get("role") in INSTRUCTING_ROLES


def split_opening(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """Return the system and developer turns with which a chat opens, and the rest."""
    opening = list(takewhile(instructs, messages))
    return opening, list(messages[len(opening) :])


def read_chat(messages: Iterable[Mapping[str, Any]]) -> tuple[str, list[Turn], list[int]]:
    """Return a chat's system message, its other turns, and the position among the messages at which each begins.

    The system message is that of the opening turns. Assistant messages in a row are one reply: their calls if they
    make any, as text may only announce a call, and else their texts.
    """
    systems: list[str] = []
    turns: list[Turn] = []
    starts = []
    for at, message in enumerate(messages):
        if not isinstance(message, dict) or not isinstance(role := message.get("role"), str):
            raise EprError('Give messages and earlier turns as a list of {"role": ..., "content": ...}.')
        turn = Turn(role if role in ("user", "assistant") else "tool", turn_text(message))
        if role in INSTRUCTING_ROLES:
            systems += [] if turns else [turn.text]
        elif role == "assistant" and turns and turns[-1].role == role:
            calls = read_calls(turns[-1].text) + read_calls(turn.text)
            turns[-1] = Turn(role, calls_text(calls) if calls else trim(f"{turns[-1].text}\n{turn.text}"))
        else:
            turns.append(turn if turn.text or turn.role != "tool" else Turn("tool", _NO_RESULT))
            starts.append(at)
    return "\n\n".join(dict.fromkeys(filter(None, systems))), turns, starts


def write_turns(turns: Iterable[Turn]) -> str:
    """Write turns as `role: text`. A line of a text that would read as another turn is indented."""
    return "\n".join(f"{role}: " + (_LIKE_A_SPEAKER.sub("\n ", text) if "\n" in text else text) for role, text in turns)


def split_context(context: str) -> tuple[str, list[Turn]]:
    """Undo `write_turns`, and return also the text before the first turn, such as a table's context column."""
    before, *parts = _SPEAKER.split(context)
    return before.rstrip(), [Turn(role, text.rstrip()) for role, text in zip(parts[::2], parts[1::2], strict=True)]


def searched_turns(earlier: Sequence[Turn], text: str) -> list[Turn | None]:
    """Return what search reads of a chat: the system message, the last call, the recent turns and the input `text`.

    Each has a fixed place, with None where the chat lacks it. Calls count by name and results by their gist, so a
    demonstration, whose results are pruned to suit its output, is searched by the same words as its whole request.
    """
    said = [turn for turn in earlier if turn.role != "system"]
    system = next((turn for turn in earlier if turn.role == "system"), None)
    call = next((turn for turn in reversed(said) if turn.is_call), None)
    recent = [*[None] * RECENT_TURNS, *said][-RECENT_TURNS:]
    asked = _gist(Turn("tool", text)) if said and said[-1].is_call else Turn("user", text)
    return [*(turn and _gist(turn) for turn in (system, call, *recent)), asked]


def _gist(turn: Turn) -> Turn:
    if turn.is_call:
        return Turn(turn.role, " ".join(f"{name}()" for name in _CALL_NAME.findall(turn.text)))
    if turn.role == "tool":
        return turn if is_status(turn.text) else Turn("tool", OMITTED)
    return Turn(turn.role, clipped(turn.text))


def is_status(result: str) -> bool:
    """Tell whether a tool's result is a short message, such as an error or `[]`, and not a record with fields."""
    structured = len(result) > 2 and result.startswith(("{", "[", "<"))
    return len(result) <= _SHORT_RESULT and not (structured or "\n" in result or len(re.findall("[:=]", result)) > 1)


def clipped(text: str) -> str:
    """Shorten a long turn to its start, which names the subject, and its end, which holds any question."""
    return text if len(text) <= _LONG_TURN else f"{text[: _LONG_TURN // 2 - 5]} ... {text[-_LONG_TURN // 2 :]}"


def example_outputs(prompt: str | Sequence[Message]) -> list[str]:
    """Return the outputs that a chat shows as the assistant's turns. A text prompt has no turns."""
    return [] if isinstance(prompt, str) else [turn_text(turn) for turn in prompt if turn["role"] == "assistant"]


def call_turns(calls: Iterable[Call], numbers: Iterator[int]) -> list[Message]:
    """Return the assistant's turn that makes the calls, and then a result for each."""
    made = [{"id": call_id(next(numbers)), "type": "function", "function": _function(call)} for call in calls]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": TOOL_RESULT} for call in made]
    return [{"role": "assistant", "content": None, "tool_calls": made}, *results]


def call_id(number: int) -> str:
    """Nine letters and digits suit every API: Mistral's takes no other form of id."""
    return f"call{number:05}"


def _function(call: Call) -> dict[str, str]:
    arguments = call["arguments"]
    return {"name": call["name"], "arguments": arguments if isinstance(arguments, str) else _encode(arguments)}
