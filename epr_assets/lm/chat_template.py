"""A local model's chat template writes a chat as the text that the model was tuned on."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError

from epr_assets.errors import EprError
from epr_assets.runtime.chat import Message, Tool, calls_text, describe_tools, turn_text

_BREAK = "\u200b"


class ChatTemplate:
    def __init__(self, name: str, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise EprError(
                f"The model {name!r} has no chat template. Choose one that is tuned for chat, or give it text prompts "
                "by naming it without 'instruct:'."
            )
        self._name, self._tokenizer = name, tokenizer
        special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")
        probe: Tool = {"type": "function", "function": {"name": "probe_1", "description": "", "parameters": {}}}
        self.shows_tools = False
        with suppress(TemplateError):
            self.shows_tools = "probe_1" in self._apply([{"role": "user", "content": "a"}], [probe])

    def render(self, messages: Sequence[Message], tools: Sequence[Tool]) -> str:
        """Write the chat up to where the model's reply begins. Any special token in it is the template's own."""
        turns = self._as_text(_with_parsed_arguments(messages) if self.shows_tools else plain_turns(messages, tools))
        tools = self._as_text(list(tools)) if self.shows_tools else []
        with suppress(TemplateError):
            return self._apply(turns, tools)
        try:
            return self._apply(_without_system_turn(turns), tools)
        except TemplateError as error:
            raise EprError(f"The chat template of {self._name!r} refuses the prompt: {error}") from error

    def _apply(self, turns: Sequence[Message], tools: Sequence[Tool]) -> str:
        text: str = self._tokenizer.apply_chat_template(
            turns, tools=tools or None, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return text

    def _as_text(self, value: Any) -> Any:
        """Break the spelling of any special token in the data, so that an example cannot end its turn."""
        if isinstance(value, str):
            return self._special.sub(lambda token: token[0][0] + _BREAK + token[0][1:], value)
        if isinstance(value, dict):
            return {self._as_text(key): self._as_text(item) for key, item in value.items()}
        return [self._as_text(item) for item in value] if isinstance(value, list) else value


def calls_in(reply: str) -> str | None:
    """Give the tool calls in a reply, whatever tags the model's format puts around their JSON."""
    calls, end = [], 0
    for brace in re.finditer(r"\{", reply):
        if brace.start() >= end:
            with suppress(ValueError):
                value, end = json.JSONDecoder().raw_decode(reply, brace.start())
                if "name" in value:
                    calls.append({"name": value["name"], "arguments": value.get("arguments", value.get("parameters"))})
    return calls_text(calls) if calls else None


def plain_turns(messages: Sequence[Message], tools: Sequence[Tool]) -> list[Message]:
    """Write the calls and the definitions as text, for a template that has no place for them."""
    turns = [{"role": turn["role"], "content": turn_text(turn)} for turn in messages if turn["role"] != "tool"]
    if not tools:
        return turns
    instruction = [turns.pop(0)["content"]] if turns[0]["role"] == "system" else []
    return [{"role": "system", "content": "\n\n".join([*instruction, describe_tools(tools)])}, *turns]


def _with_parsed_arguments(messages: Sequence[Message]) -> list[Message]:
    """Chat templates take a call's arguments as an object, where OpenAI's API takes a string."""
    turns: list[Message] = json.loads(json.dumps(messages))
    for turn in turns:
        turn["content"] = turn["content"] or ""
        for function in (call["function"] for call in turn.get("tool_calls", ())):
            with suppress(ValueError):
                function["arguments"] = json.loads(function["arguments"])
    return turns


def _without_system_turn(turns: Sequence[Message]) -> Sequence[Message]:
    """Some templates, such as Gemma's, know no system role, so the instruction opens the first user turn."""
    if turns[0]["role"] != "system":
        return turns
    return [turns[1] | {"content": f"{turns[0]['content']}\n\n{turns[1]['content']}"}, *turns[2:]]
