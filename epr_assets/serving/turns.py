"""The turns of a chat, in OpenAI's format, become the texts of an example here, and an output becomes turns."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from epr_assets.errors import EprError
from epr_assets.serving.calls import Call, calls_text
from epr_assets.serving.example import trim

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
