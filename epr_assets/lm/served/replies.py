"""Parses a server's reply, and takes the answer from it."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field

from epr_assets.lm.answers import calls_in, is_complete, is_json, read_answer, without_reasoning
from epr_assets.lm.base import Faulty
from epr_assets.runtime.chat import Message, Tool, calls_text, example_outputs, read_calls

_SENTENCE = re.compile(r"[^\W\d_]\S* .*[.?!:,…]|.+。", re.DOTALL)


class Logprobs(BaseModel):
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float | None] | None] | None = None


class Block(BaseModel):
    type: str = "text"
    text: str | None = None


class Function(BaseModel):
    name: str
    arguments: Any = None


class ToolCall(BaseModel):
    function: Function


class Turn(BaseModel):
    content: str | list[Block | str] | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None
    function_call: Function | None = None

    @property
    def functions(self) -> list[Function]:
        return [call.function for call in self.tool_calls or ()] or ([self.function_call] if self.function_call else [])

    @property
    def text(self) -> str | None:
        """Return the content without its blocks of reasoning or refusal, or None if that leaves nothing."""
        if not isinstance(self.content, list):
            return self.content
        blocks = [Block(text=block) if isinstance(block, str) else block for block in self.content]
        texts = [block.text or "" for block in blocks if block.type in ("text", "output_text")]
        return "".join(texts) if texts else None


class Choice(BaseModel):
    text: str | None = None
    message: Turn | None = None
    logprobs: Logprobs | None = None
    finish_reason: str | None = None

    @property
    def filtered(self) -> bool:
        return bool(re.match(r"(?i)content_filter|safety|recitation|sensitive", self.finish_reason or ""))


class Usage(BaseModel):
    completion_tokens: int | None = None


class Reply(BaseModel):
    """The parts of a completion that we read. `openai`'s own models would reject what compatible servers send."""

    choices: list[Choice] = Field(min_length=1)
    usage: Usage | None = None
    timings: Any = None
    """Only llama.cpp's replies have these."""


def completion_answer(reply: Reply, stop: str) -> str:
    choice = reply.choices[0]
    if choice.filtered or choice.text is None:
        return Faulty.of("filtered" if choice.filtered else "refused")
    return choice.text.partition(stop)[0] if stop else choice.text


def chat_answer(reply: Reply, chat: list[Message], stop: str, tools: Sequence[Tool]) -> str:
    """Return the reply's tool calls if it has any, and else the answer in its text."""
    choice = reply.choices[0]
    turn, out_of_room = choice.message or Turn(), choice.finish_reason in ("length", "model_length")
    if choice.filtered or turn.refusal or choice.finish_reason == "refusal":
        return Faulty.of("filtered" if choice.filtered else "refused")
    if turn.functions:
        calls = calls_text(function.model_dump() for function in turn.functions)
        return Faulty.of("cut_off", calls) if out_of_room else calls
    text = turn.text or ""
    if written := _calls_written(text, tools):
        return written
    if not (answer := read_answer(text, stop)):
        return Faulty.of("unbegun" if out_of_room else "refused" if turn.text is None else "empty")
    # Reasoning that a template opened in the prompt has no tag until it ends, and shows only by being prose.
    if out_of_room and not (is_json(answer) or (is_complete(text, stop) and not _is_stray_sentence(answer, chat))):
        return Faulty.of("cut_off", answer)
    return answer


def _calls_written(text: str, tools: Sequence[Tool]) -> str | None:
    """Some servers leave calls in the text. Other JSON may have a `name` too, so a call must name a tool."""
    calls = calls_in(without_reasoning(text)) if tools else None
    names = {tool["function"]["name"] for tool in tools}
    return calls if calls and any(call["name"] in names for call in read_calls(calls)) else None


def _is_stray_sentence(answer: str, chat: list[Message]) -> bool:
    """Tell whether the answer is prose where no example's output is, as the first line of a model's reasoning is."""
    outputs = example_outputs(chat)
    if _SENTENCE.fullmatch(answer):
        return not any(map(_SENTENCE.fullmatch, outputs))
    labels = bool(outputs) and all(len(output.split()) == 1 or is_json(output) for output in outputs)
    return labels and answer[:1].isalpha() and len(answer.split()) > 3
