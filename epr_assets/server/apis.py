"""OpenAI's two APIs for chats: how the proxy reads a request as a chat, adds to it, and replies without an LM."""

import json
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fastapi.responses import JSONResponse, Response

from epr_assets.errors import EprError
from epr_assets.runtime.chat import Message, split_opening
from epr_assets.runtime.dialects import Request, tools_as_text
from epr_assets.server.upstream import CHAT, RESPONSES, Upstream

_LENGTH_FIELDS = {"max_tokens", "max_completion_tokens", "max_output_tokens"}
_ONLY_BESIDE_TOOLS = ("tool_choice", "parallel_tool_calls")
_NOT_IN_RESPONSES = ("seed", "stop", "n", "logprobs", "logit_bias", "frequency_penalty", "presence_penalty")
_NESTED_IN_RESPONSES = {
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
    "response_format": ("text", "format"),
}
_OUR_ID = "_epr"
"""Marks the ids of the vote's replies, which the upstream server has never seen."""


class Api(ABC):
    """One request to the proxy."""

    path: str

    def __init__(self, body: Request) -> None:
        self.body = body

    @abstractmethod
    def as_chat(self) -> Request:
        """Return the turns and tools as a request of the chat API."""

    @abstractmethod
    def enriched(self, chat: Request, upstream: Upstream) -> Request:
        """Return the body with what `with_examples` added to `as_chat`."""

    @abstractmethod
    def reply(self, turn: Message) -> Response:
        """Answer with an assistant's turn, as a stream if one was asked for."""

    @property
    def continues_stored_chat(self) -> bool:
        """Whether the earlier turns are kept by the upstream server, so that nothing can be put before them."""
        return bool(self.body.get("previous_response_id") or self.body.get("conversation"))

    def with_defaults(self, body: Request, fields: Mapping[str, Any]) -> Request:
        """Add the fields on which the request is silent."""
        said = body.keys() | (_LENGTH_FIELDS if body.keys() & _LENGTH_FIELDS else set())
        said |= set() if body.get("tools") else set(_ONLY_BESIDE_TOOLS)
        return body | {name: value for name, value in fields.items() if name not in said}

    def allows(self, turn: Message) -> bool:
        """Tell whether the vote's turn is a reply that the request's options permit."""
        body, names = self.body, {call["function"]["name"] for call in turn.get("tool_calls", ())}
        match body.get("tool_choice") or "auto":
            case "auto":
                chosen = True
            case "none" | "required" as choice:
                chosen = bool(names) == (choice == "required")
            case {"type": "function", "function": {"name": name}} | {"type": "function", "name": name}:
                chosen = names == {name}
            case _:
                chosen = False
        form = body.get("response_format") or (body.get("text") or {}).get("format") or {"type": "text"}
        one_call = body.get("parallel_tool_calls") is not False or len(turn.get("tool_calls", ())) < 2
        custom = any(tool.get("type") == "custom" and tool.get("name") in names for tool in body.get("tools") or ())
        needs_lm = any(map(body.get, ("functions", "logprobs", "top_logprobs", "audio", "background", "prompt")))
        one_text = form["type"] == "text" and body.get("n") in (None, 1)
        return chosen and one_call and one_text and not (custom or needs_lm)


class ChatCompletions(Api):
    path = CHAT

    def __init__(self, body: Request) -> None:
        super().__init__(body)
        if not (isinstance(turns := body.get("messages"), list) and all(isinstance(turn, dict) for turn in turns)):
            raise EprError('Give messages as a list of {"role": ..., "content": ...}.')

    def as_chat(self) -> Request:
        return self.body

    def enriched(self, chat: Request, upstream: Upstream) -> Request:
        return tools_as_text(chat) if "tools" in upstream.omit_fields else chat

    def reply(self, turn: Message) -> Response:
        head = {"id": _new_id("chatcmpl"), "created": int(time.time()), "model": self.body.get("model", "vote")}
        end = {"index": 0, "logprobs": None, "finish_reason": "tool_calls" if "tool_calls" in turn else "stop"}
        usage = {"usage": dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens"), 0)}
        if not self.body.get("stream"):
            return JSONResponse(head | {"object": "chat.completion", "choices": [end | {"message": turn}]} | usage)
        calls = [call | {"index": at} for at, call in enumerate(turn.get("tool_calls", ()))]
        said = end | {"delta": turn | ({"tool_calls": calls} if calls else {}), "finish_reason": None}
        chunks: list[dict[str, Any]] = [{"choices": [said]}, {"choices": [end | {"delta": {}}]}]
        if (self.body.get("stream_options") or {}).get("include_usage"):
            chunks.append({"choices": [], **usage})
        events = [json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
        return _stream([f"data: {data}" for data in [*events, "[DONE]"]])


class Responses(Api):
    """The request goes on to the upstream server's own `/responses`, so its items are never translated."""

    path = RESPONSES

    def __init__(self, body: Request) -> None:
        if _OUR_ID in str(body.get("previous_response_id")):
            raise EprError("The vote gave that response, so no server has stored it. Send the earlier turns as input.")
        given = body.get("input", [])
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
            raise EprError("Give input as a text, or as a list of items.")
        self._items = [_without(item, "id") if _OUR_ID in str(item.get("id")) else item for item in items]
        super().__init__(body if self._items == items else body | {"input": self._items})

    def as_chat(self) -> Request:
        system = [{"role": "system", "content": text}] if (text := self.body.get("instructions")) else []
        return {"messages": [*system, *filter(None, map(_as_turn, self._items))], "tools": self.body.get("tools")}

    def enriched(self, chat: Request, upstream: Upstream) -> Request:
        body = self.body
        if body.get("tools") is None and chat["tools"]:
            functions = (tool["function"] for tool in chat["tools"] if "function" in tool)
            # Unlike the chat API, this one makes a function strict unless it is told otherwise.
            body = body | {"tools": [{"type": "function", "strict": False, **one} for one in functions]}
        own, turns = self.as_chat()["messages"], chat["messages"]
        if self.continues_stored_chat or turns == own:
            return body
        start = len(split_opening(own)[0])
        added = [item for turn in turns[start : start + len(turns) - len(own)] for item in _as_items(turn)]
        opening, rest = split_opening(self._items)
        # A lone user turn may have been put in the template's form.
        return body | {"input": [*opening, *added, *(turns[-1] if item is own[-1] else item for item in rest)]}

    def with_defaults(self, body: Request, fields: Mapping[str, Any]) -> Request:
        """`server.fields` are written for the chat API, which names some of them otherwise."""
        renamed: dict[str, Any] = {}
        for name, value in fields.items():
            if name == "response_format":
                value = _without(value, "json_schema") | value.get("json_schema", {})
            if name in _NESTED_IN_RESPONSES:
                group, key = _NESTED_IN_RESPONSES[name]
                renamed[group] = renamed.get(group, {}) | {key: value}
            elif name not in _NOT_IN_RESPONSES:
                renamed["max_output_tokens" if name in _LENGTH_FIELDS else name] = value
        return super().with_defaults(body, renamed)

    def allows(self, turn: Message) -> bool:
        return super().allows(turn) and not (self.continues_stored_chat or self.body.get("store"))

    def reply(self, turn: Message) -> Response:
        part = {"type": "output_text", "text": turn["content"], "annotations": [], "logprobs": []}
        said = _as_items(turn if "tool_calls" in turn else turn | {"type": "message", "content": [part]})
        output = [item | {"id": _new_id("fc" if "name" in item else "msg"), "status": "completed"} for item in said]
        usage = dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0) | {
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        echoed = {"model": "vote", "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
        response = {name: self.body.get(name, default) for name, default in echoed.items()}
        response |= {"id": _new_id("resp"), "object": "response", "created_at": int(time.time())}
        response |= {"status": "completed", "output": output, "usage": usage}
        if not self.body.get("stream"):
            return JSONResponse(response)
        events = []
        for number, (kind, fields) in enumerate(_events(response)):
            data = {"type": f"response.{kind}", "sequence_number": number, **fields}
            events.append(f"event: response.{kind}\ndata: {json.dumps(data)}")
        return _stream(events)


def _events(response: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the events that build up a response, with each text or call in one piece."""
    yield "created", {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        at = {"item_id": item["id"], "output_index": index}
        empty: dict[str, Any] = {"content": []} if "content" in item else {"arguments": ""}
        yield "output_item.added", {"output_index": index, "item": item | empty | {"status": "in_progress"}}
        for part in item.get("content", ()):
            at["content_index"] = 0
            yield "content_part.added", at | {"part": part | {"text": ""}}
            yield "output_text.delta", at | {"delta": part["text"], "logprobs": []}
            yield "output_text.done", at | {"text": part["text"], "logprobs": []}
            yield "content_part.done", at | {"part": part}
        if "arguments" in item:
            yield "function_call_arguments.delta", at | {"delta": item["arguments"]}
            yield "function_call_arguments.done", at | {"arguments": item["arguments"], "name": item["name"]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": response}


def _as_turn(item: dict[str, Any]) -> Message | None:
    """Return an item as a chat's turn, or None for one that search does not read, such as reasoning."""
    match item.get("type", "message"):
        case "message" if "role" in item:
            return item
        case "function_call" | "custom_tool_call":
            function = {"name": item["name"], "arguments": item.get("arguments", item.get("input"))}
            return {"role": "assistant", "tool_calls": [{"id": item.get("call_id"), "function": function}]}
        case "function_call_output" | "custom_tool_call_output":
            return {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")}
    return None


def _as_items(turn: Message) -> list[dict[str, Any]]:
    if turn["role"] == "tool":
        return [{"type": "function_call_output", "call_id": turn["tool_call_id"], "output": turn["content"]}]
    calls = turn.get("tool_calls", ())
    return [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in calls] or [turn]


def _without(fields: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key != name}


def _new_id(prefix: str) -> str:
    return f"{prefix}{_OUR_ID}{uuid.uuid4().hex}"


def _stream(events: Sequence[str]) -> Response:
    return Response("".join(f"{event}\n\n" for event in events), media_type="text/event-stream")
