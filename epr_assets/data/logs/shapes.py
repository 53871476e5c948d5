"""Recognises the cells that hold a request to an LM or its reply, and takes them out of their envelopes."""

import json
import re
from collections.abc import Sequence
from typing import Any

from epr_assets.data.logs.turns import SHAPE, role_of
from epr_assets.data.tables.columns import INPUT_ALIASES, OUTPUT_ALIASES, Column, comparable, listed, words_of
from epr_assets.data.tables.table import Table, as_text

CHAT_NAMES = ("messages", "conversations", "conversation", "chat", "turns", "contents")
SAMPLED_ROWS = 200
_REPLY_NAMES = ("output", "response", "answer", "completion", "reply", "generation", "chosen")
_REFUSED_WORDS = {"rejected", "non", "expected", "corrected", "correction", "system"}
_CUT_OFF = {
    *"length max_tokens model_context_window_exceeded incomplete in_progress pause_turn".split(),
    *"content_filter content_filtered guardrail_intervened refusal".split(),
    *"safety recitation blocklist prohibited_content spii language other".split(),
    *"error failed cancelled aborted insufficient_system_resource malformed_function_call unexpected_tool_call".split(),
}
_REASON_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason")
_SPEAKERS = ("user", "human", "customer", "assistant", "agent", "bot")
_BROKEN_CHAT = re.compile(r"""\s*(\{\s*["']messages["']\s*:\s*)?\[\s*\{[^{}]*?["'](role|from)["']\s*:""")


def parsed(cell: object) -> Any:
    """Return the value of a cell that holds a JSON list or object as text, and any other cell as it is."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        return cell


def request_items(value: object) -> list[Any] | None:
    """Return the turns of a request or of a whole chat, or None if the value is neither."""
    match value:
        case [*items] if any(role_of(item) in ("user", "system", "tool") for item in items):
            return items
        case {"model": str(), "input": str(text)} | {"model": str(), "prompt": str(text)}:
            return [{"role": "user", "content": text}]
        case dict() if role_of(value) == "user":
            return [value]
        case dict():
            return next(filter(None, (request_items(value.get(key)) for key in (*CHAT_NAMES, "input"))), None)
    return None


def reply_items(value: object) -> list[Any] | None:
    """Return the turns or blocks of a reply, or None if the value is no reply. Of several choices, the first counts."""
    match value:
        case {"choices": [{"message": dict(turn)}, *_]} | {"output": {"message": dict(turn)}}:
            return [{"role": "assistant"} | turn]
        case {"candidates": [{"content": {"parts": _} as turn}, *_]} | {"message": {"role": "assistant"} as turn}:
            return [{**turn, "role": "assistant"}]
        case {"choices": [{"text": str(text), "finish_reason": _}, *_]} | {"raw": str(text), "parsed": _}:
            return [{"role": "assistant", "content": text}]
        case {"object": "response", "output": [*items]}:
            return items
        case {"output": [*items]} | {"messages": [*items]} | [*items] if any(map(role_of, items)):
            return items
        case dict() if role_of(value) == "assistant" and value.keys() & {"role", "content"}:
            return [value]
    return None


def is_known(value: object) -> bool:
    """Tell whether a value is a request, a reply or an API's error."""
    return bool(is_error(value) or request_items(value) or reply_items(value))


def is_cut_off(reply: object) -> bool:
    """Tell whether a reply's envelope, or its last item, says that a limit, a filter or a fault ended it."""
    if not reply_items(reply):
        return False
    match reply:
        case {"choices": [ending, *_]} | {"candidates": [ending, *_]} | [*_, ending]:
            reply = ending
    return isinstance(reply, dict) and any(str(reply.get(key)).lower() in _CUT_OFF for key in (*_REASON_KEYS, "status"))


def is_error(reply: object) -> bool:
    """Tell whether what was logged as the reply is empty, or is an API's error."""
    match reply:
        case {"error": {"message": _}} | {"choices": []} | {"promptFeedback": _}:
            return not reply_items(reply)
        case {"candidates": [{"finishReason": _} | {"finish_reason": _}, *_]}:
            return not reply_items(reply)
    return reply in ({}, [])


def unknown_shape(cell: object) -> str:
    """Return why a cell that was not recognised must not be learnt as raw JSON, or "" if it is an ordinary value."""
    if isinstance(value := parsed(cell), str):
        if not _BROKEN_CHAT.match(value):
            return ""
        if re.match(r"[\s\[{]*'", value):
            return "the chat is in Python's notation, not JSON. Write it with json.dumps."
        return "the chat is not valid JSON. Correct it, or export the file again."
    if _has_speakers(value) or (isinstance(value, dict) and any(map(_has_speakers, value.values()))):
        return f"a cell looks like a chat of an unknown shape. {SHAPE}"
    if isinstance(value, dict) and (
        not value.keys().isdisjoint((*_REASON_KEYS, "max_tokens", "generations", "usageMetadata"))
        or isinstance(value.get("usage"), dict)
        or ("model" in value and not value.keys().isdisjoint(("temperature", "messages", "choices", "inputs")))
    ):
        return (
            f"a cell looks like a request or a reply of an unknown shape, with the keys {listed(value)}. "
            "Export its text alone, or convert it to OpenAI's chat format."
        )
    return ""


def _has_speakers(value: object) -> bool:
    match value:
        case [dict(first), *_]:
            return any(
                str(first.get(key)).lower() in _SPEAKERS for key in ("speaker", "sender", "author", "who", "actor")
            )
    return False


def is_log(table: Table, input: str, output: str) -> bool:
    """Tell whether two columns hold requests and replies. A finished chat beside a label is an input like any other."""
    for record in table.records:
        request, reply = record.cells.get(input), record.cells.get(output)
        if not _is_plain(reply) and reply_items(parsed(reply)):
            return True
        if not _is_plain(request) and (items := request_items(parsed(request))) and role_of(items[-1]) != "assistant":
            return True
    return False


def _is_plain(cell: object) -> bool:
    """Tell quickly that a cell holds no JSON."""
    return isinstance(cell, str) and cell[:1].isalnum()


def find_log_columns(table: Table, input: str | None, output: str | None) -> dict[str, str]:
    """Find by their content the column of chats, or those of requests and replies. Another table gives nothing.

    `input` and `output` are the names that the user gave.
    """
    samples: dict[str, list[Any]] = {}
    for record in table.records[:SAMPLED_ROWS]:
        for name, cell in record.cells.items():
            samples.setdefault(name, []).append(parsed(cell))
    # By content: the columns that hold requests, and those that hold replies.
    free = [name for name in samples if _REFUSED_WORDS.isdisjoint(words_of(name))]
    requests = [name for name in samples if any(_may_be_chat(name, value) for value in samples[name])]
    replies = [name for name in free if name not in requests and any(map(reply_items, samples[name]))]
    # By name: the columns that the user gave, or else those with an evident name.
    inputs = [name for name in table.header if Column("input", input, INPUT_ALIASES).matches(name)]
    outputs = [name for name in table.header if Column("output", output, OUTPUT_ALIASES).matches(name)]
    if (input and not inputs) or (output and not outputs):
        return {}
    # An evident pair of plain columns wins. But a category describes a chat as often as it is an output.
    paired = len(inputs) == len(outputs) == 1 and inputs != outputs and (output or comparable(outputs[0]) != "category")
    if paired and inputs[0] not in requests and outputs[0] not in replies:
        return {}

    request = _best(inputs if input else [name for name in free if name in requests], (*INPUT_ALIASES, *CHAT_NAMES))
    request = request or _most_usual([name for name in free if name not in replies], (*INPUT_ALIASES, "request"))
    if not request or not (request in requests or replies):
        return {}
    chats = list(filter(None, map(request_items, samples.get(request, ()))))
    finished = sum(role_of(items[-1]) == "assistant" for items in chats) > len(chats) / 2
    if outputs and outputs != [request] and finished and (input or output or comparable(request) not in CHAT_NAMES):
        return {}  # The task is about the chat, such as to sum it up.
    evident = None if finished else _best(replies, _REPLY_NAMES) or _most_usual(free, _REPLY_NAMES)
    reply = outputs[0] if output else evident
    return {"input": request, "output": reply} if reply and reply != request else {"chat": request}


def _may_be_chat(name: str, value: object) -> bool:
    """Tell whether a cell holds a chat. Under a usual name a faulty one counts, so that its fault is reported."""
    if request_items(value):
        return True
    is_listing = isinstance(value, list | str) and as_text(value[:2]).startswith("[{")
    return is_listing and comparable(name) in CHAT_NAMES


def _best(names: Sequence[str], usual: Sequence[str]) -> str | None:
    return names[0] if len(names) == 1 else _most_usual(names, usual)


def _most_usual(names: Sequence[str], usual: Sequence[str]) -> str | None:
    """Return the column whose name comes first among the usual ones."""
    return next((name for alias in usual for name in names if comparable(name) == alias), None)
