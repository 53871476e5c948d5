"""Reads the answer out of a chat model's reply, which may also hold reasoning, a Markdown fence or an explanation."""

import json
import re
from contextlib import suppress

from epr_assets.runtime.chat import calls_text
from epr_assets.runtime.words import drop_blank_start, trim

_BEFORE_JSON = re.compile(r"\s*(?:[^\n{\[]*:[ \t]*\n\s*)?(?:```\w*\s*)?")
"""A line that ends in a colon, and then a Markdown fence, may stand before a JSON answer."""
_JSON_START = re.compile(r"\{|\[\s*(?:[-\d{\[\"tfn]|\Z)|`*\Z")
_REASONING = {"<think>": "</think>", "<|channel|>": "<|channel|>final<|message|>"}
"""The tags that open and close reasoning. The second pair is gpt-oss's."""


def read_answer(reply: str, stop: str) -> str:
    """Return the reply after any reasoning and up to the stop string. JSON that the stop would cut is read whole."""
    text = without_reasoning(reply)
    answer = text.partition(stop)[0] if stop else text
    start, end = _json_span(text)
    return text[start:end] if end and end > len(answer) else trim(answer)


def is_complete(reply: str, stop: str) -> bool:
    """Tell whether a reply that is still being written already holds its whole answer."""
    text = without_reasoning(reply)
    start, end = _json_span(text)
    return bool(stop) and stop in text and (end is not None or not _JSON_START.match(text, start))


def is_json(answer: str) -> bool:
    """Tell whether the answer is one whole JSON object or list."""
    return _json_span(answer) == (0, len(answer))


def calls_in(reply: str) -> str | None:
    """Return the tool calls in a reply as one line of JSON, whatever tags the model puts around their JSON."""
    calls, end = [], 0
    for brace in re.finditer(r"\{", reply):
        if brace.start() >= end:
            with suppress(ValueError, RecursionError):
                value, end = json.JSONDecoder().raw_decode(reply, brace.start())
                if isinstance(value.get("name"), str):
                    calls.append({"name": value["name"], "arguments": value.get("arguments", value.get("parameters"))})
    return calls_text(calls) if calls else None


def without_reasoning(reply: str) -> str:
    """Return what follows the reasoning. Some templates open it in the prompt, so the closing tag alone counts."""
    for closing in _REASONING.values():
        if closing in reply:
            return drop_blank_start(reply.partition(closing)[2].lstrip(" "))
    return "" if reply.lstrip().startswith(tuple(_REASONING)) else drop_blank_start(reply)


def _json_span(text: str) -> tuple[int, int | None]:
    """Return where a JSON object or list would start, and where it ends if one is there."""
    opening = _BEFORE_JSON.match(text)
    start = opening.end() if opening else 0
    try:
        return start, json.JSONDecoder().raw_decode(text, start)[1] if text.startswith(("{", "["), start) else None
    except (ValueError, RecursionError):
        return start, None
