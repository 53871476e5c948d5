"""Rewrites of a chat request for models and servers that take only a part of what OpenAI's API takes.

Each rewrite leaves a request that already suits it unchanged.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from epr_assets.runtime.chat import INSTRUCTING_ROLES, TOOL_RESULT, Message, Tool, call_id, describe_tools, turn_text

Request = dict[str, Any]
Rewrite = Callable[[Request], Request]

_EXAMPLE_CALL = re.compile(r"call\d{5}")
_AFTER_RESULT: Message = {"role": "assistant", "content": "Done."}
_BEFORE_REPLY: Message = {"role": "user", "content": "Go on."}


def plain_turns(messages: Sequence[Message], tools: Sequence[Tool]) -> list[Message]:
    """Write definitions, calls and results as text, for a model that has no format for them."""
    turns: list[Message] = []
    for turn in messages:
        if turn["role"] != "tool":
            turns.append({"role": "assistant", "content": turn_text(turn)} if turn.get("tool_calls") else turn)
        elif not (turn.get("content") == TOOL_RESULT and _EXAMPLE_CALL.fullmatch(turn.get("tool_call_id", ""))):
            _add_user_turn(turns, f"Tool result: {turn_text(turn)}")
    if not tools:
        return turns
    if turns[0]["role"] in INSTRUCTING_ROLES:
        return [turns[0] | {"content": _joined(turns[0]["content"], describe_tools(tools))}, *turns[1:]]
    return [{"role": "system", "content": describe_tools(tools)}, *turns]


def tools_as_text(request: Request) -> Request:
    """Apply `plain_turns`, and drop the fields that are valid only beside `tools`."""
    kept = {key: value for key, value in request.items() if key not in ("tools", "tool_choice", "parallel_tool_calls")}
    return kept | {"messages": plain_turns(request["messages"], request.get("tools") or ())}


def alternating(request: Request) -> Request:
    """Have user and assistant take turns, with an assistant turn after tool results, as Mistral's templates demand."""
    turns: list[Message] = []
    for turn in request["messages"]:
        role, last = turn["role"], turns[-1]["role"] if turns else "system"
        if role == "user" or (turns and role in INSTRUCTING_ROLES):
            turns += [_AFTER_RESULT] if last == "tool" else []
            _add_user_turn(turns, turn["content"])
        else:
            turns += [_BEFORE_REPLY, turn] if role == "assistant" and last not in ("user", "tool") else [turn]
    return request | {"messages": turns}


def short_call_ids(request: Request) -> Request:
    """Number the calls in order. Mistral takes only ids of nine letters and digits, and Anthropic no id twice."""
    turns, ids, count = [], {}, 0
    for turn in request["messages"]:
        if calls := turn.get("tool_calls"):
            ids = {call.get("id"): call_id(number) for number, call in enumerate(calls, count + 1)}
            count += len(calls)
            turn = turn | {"tool_calls": [call | {"id": ids[call.get("id")]} for call in calls]}
        elif turn["role"] == "tool":
            turn = turn | {"tool_call_id": ids.get(turn.get("tool_call_id"), call_id(0))}
        turns.append(turn)
    return request | {"messages": turns}


def one_call_a_turn(request: Request) -> Request:
    """Split parallel calls into turns of one call, each followed by its result, as Llama 3.1's template demands."""
    turns: list[Message] = []
    waiting: dict[object, Message] = {}
    for turn in request["messages"]:
        if turn["role"] != "tool":
            turns += waiting.values()
            waiting = {}
        if len(calls := turn.get("tool_calls") or ()) > 1:
            contents = [turn.get("content"), *[None] * (len(calls) - 1)]
            waiting = {
                call.get("id", number): turn | {"content": content, "tool_calls": [call]}
                for number, (call, content) in enumerate(zip(calls, contents, strict=True))
            }
        else:
            turns += [waiting.pop(turn["tool_call_id"]), turn] if turn.get("tool_call_id", "") in waiting else [turn]
    return request | {"messages": [*turns, *waiting.values()]}


def with_descriptions(request: Request) -> Request:
    """Give an empty description to each tool that has none. gpt-oss's template fails without one."""
    tools = [dict(tool) for tool in request.get("tools") or ()]
    for tool in tools:
        if "function" in tool:
            tool["function"] = tool["function"] | {"description": tool["function"].get("description") or ""}
    return request | {"tools": tools} if tools else request


TEMPLATE_REPAIRS: dict[str, Rewrite] = {
    r"unexpected role|roles must alternate": lambda request: short_call_ids(alternating(request)),
    r"tool.call.id.*(length (of )?9|alphanumeric)|tool.use.{0,2} ids must be unique": short_call_ids,
    r"single tool.call": one_call_a_turn,
    r"ToolDescription|no attribute .description|description.{0,40}(required|valid string)": with_descriptions,
}
"""A server's words for a chat that its template refuses, and the rewrite that the template then takes."""


class Dialect:
    """The rewrites that one server has been found to need. They are learnt from its errors, so none needs a setting."""

    def __init__(self, repairs: Mapping[str, Rewrite] = TEMPLATE_REPAIRS) -> None:
        self._repairs = repairs
        self._needed: set[str] = set()

    def adapt(self, request: Request) -> Request:
        for pattern, rewrite in self._repairs.items():
            request = rewrite(request) if pattern in self._needed else request
        return request

    def learn(self, error: str) -> None:
        """Note what an error asks for. A refused request is worth sending again if `adapt` then gives another one."""
        self._needed.update(pattern for pattern in self._repairs if re.search(pattern, error, re.IGNORECASE))


def _add_user_turn(turns: list[Message], content: Any) -> None:
    if turns and turns[-1]["role"] == "user":
        content = _joined(turns.pop()["content"], content)
    turns.append({"role": "user", "content": content})


def _joined(*contents: Any) -> Any:
    """Join contents, each a text or a list of blocks."""
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(contents)
    blocks = ([{"type": "text", "text": content}] if isinstance(content, str) else content for content in contents)
    return [block for each in blocks for block in each]
