"""Renders a chat as the text that a local model was tuned on, within the limits of its chat template."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError

from epr_assets.errors import EprError
from epr_assets.lm.answers import calls_in
from epr_assets.runtime import dialects
from epr_assets.runtime.chat import Message, Tool, call_id, read_calls, turn_text

_ZERO_WIDTH_SPACE = "\u200b"
_PROBE_SCHEMA = {"type": "object", "properties": {"a": {"type": "string", "description": "a"}}, "required": []}
_PROBE: Tool = {"type": "function", "function": {"name": "probe_1", "description": "a", "parameters": _PROBE_SCHEMA}}
# Templates are programs, and fail on a missing field as often as they raise an error on purpose.
_REFUSALS = (TemplateError, TypeError)


class ChatTemplate:
    """A tokenizer's chat template. Tools go in its own format only if `calls_in` can read its calls back."""

    def __init__(self, name: str, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise EprError(
                f"The model {name!r} has no chat template. Choose one that is tuned for chat, or give it text prompts "
                "by naming it without 'instruct:'."
            )
        self._name, self._tokenizer = name, tokenizer
        special = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")
        self.lists_tools = "probe_1" in self._probe([])
        self.native_tools = self.lists_tools and self._round_trips(calls=1)
        self._parallel_calls = self.native_tools and self._round_trips(calls=2)

    def render(self, messages: Sequence[Message], tools: Sequence[Tool]) -> str:
        """Render the chat up to where the reply begins. Any special token in the result is the template's own."""
        reason: object = "it leaves out the instruction"
        for request in self._forms({"messages": [_flattened(turn) for turn in messages], "tools": list(tools)}):
            turns = self._defused(_with_parsed_arguments(request["messages"]))
            try:
                text = self._apply(turns, self._defused(request.get("tools")))
            except _REFUSALS as error:
                reason = error
                continue
            # Mistral Nemo's template drops the system turn, with no error, where the chat ends in a tool's result.
            if turns[0]["role"] != "system" or turns[0]["content"].strip() in text:
                return text
        raise EprError(f"The chat template of {self._name!r} refuses the prompt: {reason}")

    def _forms(self, request: dialects.Request) -> Iterator[dialects.Request]:
        """Yield forms of the request to try, from the most faithful to the one that any template should take."""
        native = request if self._parallel_calls else dialects.one_call_a_turn(request)
        for form in [*([native] if self.native_tools else []), dialects.tools_as_text(request)]:
            yield form
            strict = dialects.with_descriptions(dialects.short_call_ids(form))
            yield strict
            yield dialects.alternating(strict)
            # Some templates, such as Gemma's, have no system role.
            first, *rest = strict["messages"]
            if first["role"] == "system":
                yield dialects.alternating(strict | {"messages": [first | {"role": "user"}, *rest]})

    def _round_trips(self, calls: int) -> bool:
        """Tell whether a turn with this many calls is rendered with its results, and in a form that we can read."""
        made = {call_id(number): {"name": "probe_1", "arguments": {"a": str(number)}} for number in range(calls)}
        tool_calls = [{"id": key, "type": "function", "function": call} for key, call in made.items()]
        results = [{"role": "tool", "tool_call_id": key, "content": "probe_2"} for key in made]
        text = self._probe([{"role": "assistant", "content": "", "tool_calls": tool_calls}, *results])
        return "probe_2" in text and all(call in read_calls(calls_in(text) or "") for call in made.values())

    def _probe(self, turns: Sequence[Message]) -> str:
        try:
            return self._apply([{"role": "user", "content": "a"}, *turns], [_PROBE])
        except _REFUSALS:
            return ""

    def _apply(self, turns: Sequence[Message], tools: Sequence[Tool] | None) -> str:
        text: str = self._tokenizer.apply_chat_template(
            turns, tools=tools or None, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return text

    def _defused(self, value: Any) -> Any:
        """Break the spelling of any special token in the data, so that an example cannot end its turn."""
        if isinstance(value, str):
            return self._special.sub(lambda token: token[0][0] + _ZERO_WIDTH_SPACE + token[0][1:], value)
        if isinstance(value, dict):
            return {self._defused(key): self._defused(item) for key, item in value.items()}
        return [self._defused(item) for item in value] if isinstance(value, list) else value


def _flattened(turn: Message) -> Message:
    """Give a turn as templates expect it: content as text, no empty field, and `system` in place of `developer`."""
    role = "system" if turn["role"] == "developer" else turn["role"]
    content = turn.get("content")
    text = content if isinstance(content, str) else turn_text({"content": content})
    return {key: value for key, value in turn.items() if value} | {"role": role, "content": text}


def _with_parsed_arguments(messages: Sequence[Message]) -> list[Message]:
    """Chat templates take a call's arguments as an object, where OpenAI's API takes a string."""
    turns: list[Message] = json.loads(json.dumps(messages))
    for turn in turns:
        turn["content"] = turn["content"] or ""
        for function in (call["function"] for call in turn.get("tool_calls", ())):
            with suppress(ValueError, TypeError):
                function["arguments"] = json.loads(function["arguments"] or "{}")
    return turns
