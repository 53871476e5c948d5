"""Parses a server's reply, and takes the answer from it."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import AliasPath, BaseModel, Field

from epr_assets.lm.answers import calls_in, is_complete, is_json, read_answer, without_reasoning
from epr_assets.lm.base import Faulty
from epr_assets.runtime.chat import Message, Tool, calls_text, example_outputs, read_calls

_SENTENCE = re.compile(r"[^\W\d_]\S* .*[.?!:,…]|.+。", re.DOTALL)


def _at(*path: str) -> Any:
    """Declare an optional field that is read from this place in the first choice."""
    return Field(None, validation_alias=AliasPath("choices", 0, *path))


class Function(BaseModel):
    name: str
    arguments: Any = None


class ToolCall(BaseModel):
    function: Function


class Reply(BaseModel):
    """The parts of a completion that we read. `openai`'s own models would reject what compatible servers send."""

    choices: list[dict[str, Any]] = Field(min_length=1)
    finish_reason: str | None = _at("finish_reason")
    text: str | None = _at("text")
    content: str | list[dict[str, Any] | str] | None = _at("message", "content")
    refusal: str | None = _at("message", "refusal")
    tool_calls: list[ToolCall] | None = _at("message", "tool_calls")
    function_call: Function | None = _at("message", "function_call")
    tokens: list[str] | None = _at("logprobs", "tokens")
    token_logprobs: list[float | None] | None = _at("logprobs", "token_logprobs")
    top_logprobs: list[dict[str, float | None] | None] | None = _at("logprobs", "top_logprobs")
    completion_tokens: int | None = Field(None, validation_alias=AliasPath("usage", "completion_tokens"))
    timings: Any = None
    """Only llama.cpp's replies have these."""

    @property
    def filtered(self) -> bool:
        return bool(re.match(r"(?i)content_filter|safety|recitation|sensitive", self.finish_reason or ""))

    @property
    def said(self) -> str | None:
        """The content without its blocks of reasoning or refusal, or None if that leaves nothing."""
        if not isinstance(self.content, list):
            return self.content
        blocks = [{"text": block} if isinstance(block, str) else block for block in self.content]
        texts = [block.get("text") or "" for block in blocks if block.get("type", "text") in ("text", "output_text")]
        return "".join(map(str, texts)) if texts else None


def completion_answer(reply: Reply, stop: str) -> str:
    """Return the reply's text up to the stop string, which some servers ignore."""
    if reply.filtered or reply.text is None:
        return Faulty.of("filtered" if reply.filtered else "refused")
    return reply.text.partition(stop)[0] if stop else reply.text


def chat_answer(reply: Reply, chat: list[Message], stop: str, tools: Sequence[Tool]) -> str:
    """Return the reply's tool calls if it has any, and else the answer in its text."""
    text, out_of_room = reply.said or "", reply.finish_reason in ("length", "model_length")
    if reply.filtered or reply.refusal or reply.finish_reason == "refusal":
        return Faulty.of("filtered" if reply.filtered else "refused")
    functions = [call.function for call in reply.tool_calls or ()]
    if reply.function_call and not functions:
        functions = [reply.function_call]
    if functions:
        calls = calls_text(function.model_dump() for function in functions)
        return Faulty.of("cut_off", calls) if out_of_room else calls
    if written := _calls_written(text, tools):
        return written
    if not (answer := read_answer(text, stop)):
        return Faulty.of("unbegun" if out_of_room else "refused" if reply.said is None else "empty")
    # Reasoning that a template opened in the prompt has no tag until it ends, and shows only by being prose.
    if out_of_room and not (is_json(answer) or (is_complete(text, stop) and not _is_stray_sentence(answer, chat))):
        return Faulty.of("cut_off", answer)
    return answer


def _calls_written(text: str, tools: Sequence[Tool]) -> str | None:
    """Some servers leave calls in the text. Other JSON may have a `name` too, so a call must name a tool."""
    calls = calls_in(without_reasoning(text)) if tools else None
    names = {tool["function"]["name"] for tool in tools if "function" in tool}
    return calls if calls and any(call["name"] in names for call in read_calls(calls)) else None


def _is_stray_sentence(answer: str, chat: list[Message]) -> bool:
    """Tell whether the answer is prose where no example's output is, as the first line of a model's reasoning is."""
    outputs = example_outputs(chat)
    if _SENTENCE.fullmatch(answer):
        return not any(map(_SENTENCE.fullmatch, outputs))
    labels = bool(outputs) and all(len(output.split()) == 1 or is_json(output) for output in outputs)
    return labels and answer[:1].isalpha() and len(answer.split()) > 3
