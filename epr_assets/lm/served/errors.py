"""Recognises a server's error by its words, which differ between providers, and names the remedy."""

import json
import re
from collections.abc import Iterable

from epr_assets.lm.base import Fault

_BROKEN_OFF = r"error|abort|insufficient|cancel|interrupt|time.?out|overload|unavailable|fail"
"""Finish reasons of a reply that the server gave up on, such as DeepSeek's `insufficient_system_resource`."""
_FAULTS: dict[Fault, str] = {
    "filtered": r"content[_ ](filter|policy|management)|usage polic|data_inspection_failed|prompt injection"
    r"|requires moderation|moderation.*flagged|(was|been).flagged|flagged_input",
    "unbegun": r"could not finish the message",
    "refused": r"tool_use_failed|output that does not match the expected|failed to parse (input|tool call)"
    r"|malformed_function_call",
}
_NO_QUOTA = (
    r"insufficient[_ ](quota|balance|credit|funds)|billing_hard_limit|credit balance|per[ _-]?day"
    r"|(budget|key) limit exceeded"
)
_TOO_LONG = r"context.{0,12}(length|size|window)|too (long|many tokens)|maximum.{0,20}length|(prompt|input).*\d tokens"
_UNKNOWN = r"(unknown|unrecognized|unsupported|unexpected|invalid|extra) .{0,20}(param|argument|field|input|name|value)"
_AS_TEXT = 'have them sent as text, with server.omit_fields = ["tools"].'
_REMEDIES = {
    r"\btools\W.{0,40}(array too long|maximum number)|too many tools": (
        f"The server takes fewer tools in one request. Give the dataset, or each scope, fewer tools, or {_AS_TEXT}"
    ),
    _TOO_LONG: (
        "The prompt and the answer do not fit the model's context. Lower prompt.context_tokens, or give the server a "
        "longer context. The definitions of tools and server.reasoning_tokens come on top of that budget."
    ),
    r"temperature": 'This model takes no temperature of 0. Leave it out with server.omit_fields = ["temperature"].',
    r"max_(completion_)?tokens": "Lower prompt.answer_tokens or server.reasoning_tokens to what the model can write.",
    r"\btools?\b|tool_c|function.call": (
        "The server or its model does not take these tools. Turn on its tool calling, mend the definition that it "
        f"names, or {_AS_TEXT}"
    ),
    r"model.{0,80}(not found|not exist|not available)|(unknown|invalid|no such) model|model_not_found": (
        "The server has no model of this name. Write its own name for the model after 'chat:' or 'completions:'."
    ),
    r"system (role|message|prompt)|developer instruction": 'It takes no system turn. Set prompt.instruction to "".',
    _UNKNOWN: "The server does not take a field of the request. Name that field in server.omit_fields.",
}


def error_in(body: bytes) -> tuple[int, object] | None:
    """Return the error in a reply's body and the HTTP status that it stands for, or None if the reply is whole.

    OpenRouter sends 200 before the model starts, and so reports a later failure in the body or in the choice.
    """
    try:
        reply = json.loads(body)
        choice = (reply.get("choices") or [{}])[0]
        error, reason = reply.get("error") or choice.get("error"), choice.get("finish_reason", "stop")
        turn = choice.get("message") or {}
        silent = bool(turn) and not any(value for key, value in turn.items() if key != "role")
    except (ValueError, AttributeError, LookupError, TypeError):
        return None
    if not error and (_says(_BROKEN_OFF, str(reason)) if reason else silent):
        error = f"it broke off the reply (finish reason: {choice.get('native_finish_reason') or reason})"
    if isinstance(error, dict) and re.fullmatch(r"[45]\d\d", str(error.get("code"))):
        return int(error["code"]), error
    return (400 if fault_in(str(error)) else 502, error) if error else None


def words_of(error: object) -> str:
    """Return an error's message. OpenRouter's is generic, and has the provider's own under `metadata.raw`."""
    if not isinstance(error, dict):
        return str(error or "")
    raw = error["metadata"].get("raw", "") if isinstance(error.get("metadata"), dict) else ""
    return f"{error.get('message', error)} {raw}"


def fault_in(error: str) -> Fault | None:
    """Return the fault if an error concerns the text of this one prompt or its reply, so that others may pass."""
    return next((fault for fault, pattern in _FAULTS.items() if _says(pattern, error)), None)


def is_out_of_quota(error: str) -> bool:
    """Tell a quota that no wait restores from a rate limit. Both may come as HTTP 429."""
    return _says(_NO_QUOTA, error)


def remedy_for(reason: str, status: int, added_fields: Iterable[str]) -> str:
    """Name the setting to change for a request that the server refuses."""
    if _says(r"tools with reasoning_effort", reason):
        return f'This model takes tools only with server.fields.reasoning_effort = "none". Set that, or {_AS_TEXT}'
    if named := [name for name in added_fields if re.search(rf"\b{re.escape(name)}\b", reason)]:
        return f"The server objects to a field that you added. Mend or remove server.fields.{named[0]}."
    if remedy := next((remedy for pattern, remedy in _REMEDIES.items() if _says(pattern, reason)), None):
        return remedy
    if status in (404, 405):
        return "Check the model's name, that the server offers it on this API, and server.url (often with /v1)."
    return "See the server's log. server.fields and server.omit_fields change what is sent."


def _says(pattern: str, text: str) -> bool:
    return bool(re.search(pattern, text, re.IGNORECASE))
