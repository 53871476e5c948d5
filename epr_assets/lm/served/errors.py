"""Servers give the same few objections in words of their own. These patterns tell which one is meant."""

import re
from collections.abc import Iterable

from epr_assets.lm.base import Fault

_FAULTS: dict[Fault, str] = {
    "filtered": r"content[_ ](filter|policy|management)|usage polic|data_inspection_failed|moderation.*flagged",
    "unbegun": r"could not finish the message",
    "refused": r"tool_use_failed|output that does not match the expected|failed to parse (input|tool call)",
}
_NO_QUOTA = r"insufficient[_ ](quota|balance|credit|funds)|billing_hard_limit|credit balance|per[ _-]?day"
_TOO_LONG = r"context.{0,12}(length|size|window)|too (long|many tokens)|maximum.{0,20}length|(prompt|input).*\d tokens"
_UNKNOWN = r"(unknown|unrecognized|unsupported|unexpected|invalid|extra) .{0,20}(param|argument|field|input|name|value)"
_REMEDIES = {
    _TOO_LONG: (
        "The prompt and the answer do not fit the model's context. Lower prompt.context_tokens, or give the server a "
        "longer context. The definitions of tools and server.reasoning_tokens come on top of that budget."
    ),
    r"temperature": 'This model takes no temperature of 0. Leave it out with server.omit_fields = ["temperature"].',
    r"max_(completion_)?tokens": "Lower prompt.answer_tokens or server.reasoning_tokens to what the model can write.",
    r"\btools?\b|tool_c|function.call": (
        "The server or its model does not take these tools. Turn on its tool calling, mend the definition that it "
        'names, or have them sent as text, with server.omit_fields = ["tools"].'
    ),
    r"model.{0,80}(not found|not exist|not available)|(unknown|invalid|no such) model|model_not_found": (
        "The server has no model of this name. Write its own name for the model after 'chat:' or 'completions:'."
    ),
    r"system (role|message|prompt)|developer instruction": 'It takes no system turn. Set prompt.instruction to "".',
    _UNKNOWN: "The server does not take a field of the request. Name that field in server.omit_fields.",
}


def fault_in(error: str) -> Fault | None:
    """Tell whether an HTTP error concerns the text of this one prompt or of its reply, so that others may pass."""
    return next((fault for fault, pattern in _FAULTS.items() if re.search(pattern, error, re.IGNORECASE)), None)


def is_out_of_quota(error: str) -> bool:
    """Tell a quota that no wait restores from a rate limit. Both come as HTTP 429."""
    return bool(re.search(_NO_QUOTA, error, re.IGNORECASE))


def remedy_for(reason: str, status: int, added_fields: Iterable[str]) -> str:
    if named := [name for name in added_fields if re.search(rf"\b{re.escape(name)}\b", reason)]:
        return f"The server objects to a field that you added. Mend or remove server.fields.{named[0]}."
    for pattern, remedy in _REMEDIES.items():
        if re.search(pattern, reason, re.IGNORECASE):
            return remedy
    if status in (404, 405):
        return "Check the model's name, that the server offers it on this API, and server.url (often with /v1)."
    return "See the server's log. server.fields and server.omit_fields change what is sent."
