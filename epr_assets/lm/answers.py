"""A chat model's reply holds more than its answer. This module reads the answer, for served and local models alike."""

import json
import re

from epr_assets.runtime.chat import example_outputs
from epr_assets.runtime.example import drop_blank_start, trim
from epr_assets.runtime.template import Prompt

_BEFORE_JSON = re.compile(r"\s*(?:[^\n{\[]*:[ \t]*\n\s*)?(?:```\w*\s*)?")
"""A line that ends in a colon, and then a Markdown fence, may stand before a JSON answer."""
_JSON_START = re.compile(r"\{|\[\s*(?:[-\d{\[\"tfn]|\Z)|`*\Z")
_SENTENCE = re.compile(r"[^\W\d_]\S* .*[.?!:,…]|.+。", re.DOTALL)


def read_answer(reply: str, stop: str) -> str:
    """Give the reply after any reasoning and up to the stop string. JSON that the stop would cut is read whole."""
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


def is_stray_sentence(answer: str, prompt: Prompt) -> bool:
    """Tell whether the answer is prose where no example's output is, as the first line of a model's reasoning is."""
    outputs = example_outputs(prompt)
    if _SENTENCE.fullmatch(answer):
        return not any(map(_SENTENCE.fullmatch, outputs))
    labels = bool(outputs) and all(len(output.split()) == 1 or is_json(output) for output in outputs)
    return labels and answer[:1].isalpha() and len(answer.split()) > 3


def without_reasoning(reply: str) -> str:
    """Some templates open the reasoning in the prompt, so that the reply holds only its closing tag."""
    if "</think>" in reply:
        return drop_blank_start(reply.partition("</think>")[2].lstrip(" "))
    return "" if reply.lstrip().startswith("<think>") else drop_blank_start(reply)


def _json_span(text: str) -> tuple[int, int | None]:
    """Give where a JSON object or list would start, and where it ends if one is there."""
    opening = _BEFORE_JSON.match(text)
    start = opening.end() if opening else 0
    try:
        return start, json.JSONDecoder().raw_decode(text, start)[1] if text.startswith(("{", "["), start) else None
    except (ValueError, RecursionError):
        return start, None
