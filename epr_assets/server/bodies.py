"""Reads and checks requests, within limits that keep a refusal quick.

Every error has the shape of OpenAI's, so that a client library shows its message.
"""

import codecs
from collections.abc import Sequence
from typing import Any, TypeVar

from fastapi import Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError
from pydantic_core import from_json

from epr_assets.errors import EprError
from epr_assets.runtime.chat import Message, turn_text


class Refusal(EprError):
    """A mistake whose HTTP status is not the usual 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def error_body(status: int, message: str) -> dict[str, Any]:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def error_response(status: int, message: str) -> JSONResponse:
    return JSONResponse(error_body(status, message), status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)


MOST_BYTES = 4 * 2**20
MOST_CHAT_BYTES = 64 * 2**20
"""A chat may hold photos, which grow by a third as base64."""
MOST_CHARACTERS = 100_000
MOST_EXAMPLES = 1000
SCOPE_HEADER = "X-Epr-Scope"

_IN_PLAIN_WORDS = {
    "hex escape": "It holds a lone surrogate, which is half of a character",
    "recursion limit": "It is nested too deeply",
}

Model = TypeVar("Model", bound=BaseModel)


class _Body(BaseModel):
    """A mistyped field is refused, and not passed over."""

    model_config = ConfigDict(strict=True, extra="forbid")

    scope: str | None = None


class Query(_Body):
    """The body of `select`, `prompt` and `messages`."""

    input: str
    context: str | list[Message] | None = None
    k: int | None = Field(None, ge=0, le=MOST_EXAMPLES)
    min_score: FiniteFloat | None = None


class Correction(_Body):
    input: str
    output: str
    context: str | list[Message] | None = None


class ChatCorrection(_Body):
    """A chat whose last turn is the right reply."""

    messages: list[Message]


async def read_json(request: Request, most_bytes: int = MOST_BYTES) -> dict[str, Any]:
    body, declared = bytearray(), int(request.headers.get("content-length", 0))
    if declared <= most_bytes:
        async for chunk in request.stream():
            body += chunk
            if len(body) > most_bytes:
                break
    if max(declared, len(body)) > most_bytes:
        raise Refusal(413, f"The body is too large. Send at most {most_bytes // 2**20} MiB.")
    try:
        value = from_json(body.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        known = (plain for words, plain in _IN_PLAIN_WORDS.items() if words in str(error))
        raise EprError(f"The body cannot be read as JSON in UTF-8. {next(known, 'Mend this')}: {error}.") from None
    if not isinstance(value, dict):
        raise EprError("The body must be a JSON object.")
    return value


def checked(model: type[Model], body: dict[str, Any]) -> Model:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)
        name = problems[0]["loc"][0]
        if name not in model.model_fields:
            raise EprError(f"Unknown field {name!r:.60}. Choose from: {', '.join(model.model_fields)}.") from None
        reasons = dict.fromkeys(problem["msg"] for problem in problems if problem["loc"][0] == name)
        raise EprError(f"Bad value for {name}. {'. Or: '.join(reasons)}.") from None


def check_length(*parts: str | Sequence[Message] | None) -> None:
    """Refuse more text than can be tokenized at once. A part is a text, or a chat's turns."""
    size = sum(len(part) if isinstance(part, str) else text_length(part or []) for part in parts)
    if size > MOST_CHARACTERS:
        raise EprError(f"The text is too long: {size:,} characters in all. Send at most {MOST_CHARACTERS:,}.")


def text_length(messages: Sequence[Message]) -> int:
    return sum(len(turn_text(turn)) for turn in messages)


def has_media(messages: Sequence[Message]) -> bool:
    """Tell whether any turn holds a block that is not text, such as an image."""
    blocks = (block for turn in messages if isinstance(turn.get("content"), list) for block in turn["content"])
    return any(isinstance(block, dict) and "text" not in block for block in blocks)


def read_scope(request: Request, in_body: str | None = None) -> str | None:
    in_headers = request.headers.getlist(SCOPE_HEADER)
    # Clients disagree on how other characters are encoded in a header, and a wrong guess could name another scope.
    if not all(scope.isascii() for scope in in_headers):
        raise EprError(
            f"{SCOPE_HEADER} must be ASCII. Give any other scope in the body, which all routes but /v1 take."
        )
    scopes = {scope for scope in (*in_headers, in_body) if scope}
    if len(scopes) > 1:
        raise EprError(f"The request names more than one scope. Give one, in {SCOPE_HEADER} or in the body.")
    return next(iter(scopes), None)
