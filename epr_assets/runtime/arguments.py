"""Checks what an application passes to a retriever, and reads its texts as a file's rows are read."""

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypedDict

from epr_assets.errors import EprError
from epr_assets.runtime.chat import Message, Turn
from epr_assets.runtime.demonstrations import last_example
from epr_assets.runtime.example import Example
from epr_assets.runtime.masking import Details
from epr_assets.runtime.template import Template
from epr_assets.runtime.words import trim

Context = str | Sequence[Mapping[str, Any]] | None
"""A context is a text, or the earlier turns of a chat."""

Contexts = Sequence[Context] | None
ScopeNames = Sequence[str | None] | None


class Options(TypedDict, total=False):
    context: Context
    scope: str | None
    """An input sees the examples of its scope and those that have none."""
    min_score: float | None
    """Hits that score less are left out."""


class BatchOptions(TypedDict, total=False):
    contexts: Contexts
    scopes: ScopeNames
    min_score: float | None


def as_batch(*, context: Context = None, scope: str | None = None, min_score: float | None = None) -> BatchOptions:
    return {"contexts": [context], "scopes": [scope], "min_score": min_score}


def read_batch(texts: Sequence[Any], *columns: Sequence[Any] | None) -> Iterator[tuple[Any, ...]]:
    """Return a batch's rows. A column that is None gives None in each."""
    filled = [[None] * len(texts) if column is None else column for column in (texts, *columns)]
    if any(isinstance(column, str) or len(column) != len(texts) for column in filled):
        raise EprError("Give a batch's texts, contexts and scopes as lists of strings of equal length.")
    return zip(*filled, strict=True)


def read_query(template: Template, text: str, context: Context, scope: str | None) -> Example:
    """Return the query. With a list of turns as its context, it is the chat request of those turns and the text."""
    text, scope = read_text(text), read_scope(scope)
    if context is not None and not isinstance(context, list | tuple):
        return Example(text, context=read_text(context), scope=scope)
    if not context:
        return Example(text, scope=scope)
    query = template.asking([*context, _next_turn(context[-1], text)], None, scope)
    read_text(query.context)
    return query


def read_example(template: Template, text: str, output: str, context: Context, scope: str | None) -> Example:
    """Return the example as a file's row would give it: shortened, and masked if the template's examples are."""
    query, output = read_query(template, text, context, scope), read_text(output)
    if not (query.input and output):
        raise EprError("An example needs both an input and an output. Nothing was added.")
    if query.request:
        messages = [*query.request.messages, {"role": "assistant", "content": output}]
        return last_example(messages, query.scope, template.system_context(messages, query.scope), template.mask)
    details = Details([Turn("user", query.context), Turn("user", query.input)] if template.mask else [])
    context, text, output = details.masked([query.context, query.input, output])
    return Example(text, output, context, scope=query.scope)


def _next_turn(last: Any, text: str) -> Message:
    """What follows a tool call is its result."""
    match last:
        case {"tool_calls": [{"id": call_id}]}:
            return {"role": "tool", "tool_call_id": call_id, "content": text}
    return {"role": "user", "content": text}


def read_text(text: object) -> str:
    if not isinstance(text, str):
        raise EprError(f"Give texts and scopes as strings, and not as {type(text).__name__}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        half = ascii(text[error.start])
        raise EprError(f"A text holds {half}, which is half of a character. Give valid Unicode.") from None
    return trim(text.replace("\r\n", "\n"))


def read_scope(scope: str | None) -> str:
    return "" if scope is None else read_text(scope)


def read_count(k: object) -> int:
    if not isinstance(k, Integral) or int(k) < 0:
        raise EprError(f"k is {k!r}. Ask for a whole number of examples, 0 or more.")
    return int(k)


def read_min_score(min_score: object) -> float:
    if min_score is None:
        return -math.inf
    if not isinstance(min_score, Real) or math.isnan(min_score):
        raise EprError(f"min_score is {min_score!r}. Give a number, such as the retriever's suggested_min_score.")
    return float(min_score)
