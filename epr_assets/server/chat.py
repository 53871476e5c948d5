"""A chat request gains its examples here, and whatever else it lacks of the prompt that was evaluated."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from epr_assets.errors import EprError
from epr_assets.runtime.chat import INSTRUCTING_ROLES, Message, call_id, turn_text
from epr_assets.runtime.dialects import plain_turns
from epr_assets.runtime.packing import InputTooLong
from epr_assets.runtime.retriever import Retriever
from epr_assets.server.bodies import Chat, checked, context_beside


def with_examples(
    retriever: Retriever, request: dict[str, Any], scope: str | None, takes_tools: bool = True
) -> dict[str, Any]:
    """Put the examples before the last user turn. A request's own instruction and tools win over the saved ones.

    For a server that does not take tools, the calls and definitions that are added here go as text.
    """
    turns = checked(Chat, request).messages
    roles = [turn.get("role") for turn in turns]
    if "user" not in roles:
        raise EprError('The messages hold no turn with the role "user", so there is no input to find examples for.')
    at = len(roles) - 1 - roles[::-1].index("user")
    if not (text := turn_text(turns[at])):
        return request
    *shown, asked = _evaluated_turns(retriever, text, turns[:at] if retriever.has_context else [], scope)
    instructed = any(role in INSTRUCTING_ROLES for role in roles)
    opening = [] if instructed else [turn for turn in shown if turn["role"] in INSTRUCTING_ROLES]
    examples = [turn for turn in shown if turn["role"] not in INSTRUCTING_ROLES]
    examples = _with_unused_ids(examples, turns) if takes_tools else plain_turns(examples, ())
    last = turns[at] if asked["content"] == text else _with_text(turns[at], asked["content"])
    messages = [*opening, *turns[:at], *examples, last, *turns[at + 1 :]]
    if request.get("tools") or request.get("functions") or not (tools := retriever.tools):
        return request | {"messages": messages}
    if takes_tools:
        return request | {"messages": messages, "tools": tools}
    system = messages[:1] if messages[0].get("role") == "system" else []
    return request | {"messages": [plain_turns([*system, asked], tools)[0], *messages[len(system) :]]}


def _evaluated_turns(retriever: Retriever, text: str, earlier: Sequence[Message], scope: str | None) -> list[Message]:
    """A long chat must not start to fail, so the context loses its older half for as long as it does not fit."""
    while True:
        try:
            return retriever.messages(text, context=context_beside(text, earlier), scope=scope)
        except InputTooLong:
            if not earlier:
                raise
            earlier = earlier[(len(earlier) + 1) // 2 :]


def _with_text(turn: Message, text: str) -> Message:
    """Replace a turn's text by the template's labelled form of it, and keep its images and other blocks."""
    if not isinstance(blocks := turn.get("content"), list):
        return turn | {"content": text}
    others = [block for block in blocks if isinstance(block, dict) and "text" not in block]
    return turn | {"content": [*others, {"type": "text", "text": text}]}


def _with_unused_ids(examples: Sequence[Message], turns: Sequence[Message]) -> list[Message]:
    """Number the examples' tool calls so that none shares an id with a call of the request."""
    calls = [call for turn in turns if isinstance(turn.get("tool_calls"), list) for call in turn["tool_calls"]]
    taken = {str(call.get("id")) for call in calls if isinstance(call, dict)}
    unused = (name for name in map(call_id, count(1)) if name not in taken)
    ids, renamed = {}, []
    for turn in examples:
        if "tool_calls" in turn:
            ids = {call["id"]: next(unused) for call in turn["tool_calls"]}
            turn = turn | {"tool_calls": [call | {"id": ids[call["id"]]} for call in turn["tool_calls"]]}
        elif "tool_call_id" in turn:
            turn = turn | {"tool_call_id": ids[turn["tool_call_id"]]}
        renamed.append(turn)
    return renamed
