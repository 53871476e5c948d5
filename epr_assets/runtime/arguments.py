"""Checks what an application passes to a retriever, and reads its texts as a file's rows are read."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypedDict

from epr_assets.errors import EprError
from epr_assets.runtime.chat import Message, Turn
from epr_assets.runtime.demonstrations import last_example
from epr_assets.runtime.example import Example
from epr_assets.runtime.masking import Details
from epr_assets.runtime.template import Template
from epr_assets.runtime.words import trim

_SHAPE = "Give texts and scopes as strings, and a batch as lists of strings of equal length."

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


def read_additions(
    inputs: Sequence[str],
    outputs: Sequence[str],
    contexts: Contexts,
    scopes: ScopeNames,
    template: Template | None = None,
) -> list[Example]:
    """Return the examples as a file's rows would give them: shortened, and masked if the template's examples are."""
    template, examples = template or Template(), []
    rows = zip(read_queries(inputs, contexts, scopes, template), read_texts(outputs, len(inputs)), strict=True)
    for query, output in rows:
        if not (query.input and output):
            raise EprError("An example needs both an input and an output. Nothing was added.")
        if query.request:
            messages = [*query.request.messages, {"role": "assistant", "content": output}]
            examples.append(last_example(messages, query.scope, template.for_scope(query.scope).system, template.mask))
            continue
        texts = [query.context, query.input, output]
        if template.mask:
            texts = Details([Turn("user", query.context), Turn("user", query.input)]).masked(texts)
        examples.append(Example(texts[1], texts[2], texts[0], scope=query.scope))
    return examples


def read_queries(
    texts: Sequence[str], contexts: Contexts, scopes: ScopeNames, template: Template | None = None
) -> list[Example]:
    """Return the queries. One whose context is a list of turns is the chat request of those turns and its text."""
    inputs = read_texts(texts, len(texts))
    owners, queries = read_texts(_optional(scopes, len(inputs)), len(inputs)), []
    if len(beside := _optional(contexts, len(inputs))) != len(inputs):
        raise EprError(_SHAPE)
    for text, context, scope in zip(inputs, beside, owners, strict=True):
        if context and isinstance(context, list | tuple):
            query = (template or Template()).asking([*context, _next_turn(context[-1], text)], None, scope)
            read_texts([query.context], 1)
        else:
            query = Example(text, context=read_texts(["" if context in ([], ()) else context], 1)[0], scope=scope)
        queries.append(query)
    return queries


def _next_turn(last: Any, text: str) -> Message:
    """What follows a tool call is its result."""
    match last:
        case {"tool_calls": [{"id": call_id}]}:
            return {"role": "tool", "tool_call_id": call_id, "content": text}
    return {"role": "user", "content": text}


def read_texts(texts: Sequence[str], count: int) -> list[str]:
    if isinstance(texts, str) or len(texts) != count or not all(isinstance(text, str) for text in texts):
        raise EprError(_SHAPE)
    try:
        "".join(texts).encode()
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise EprError(f"A text holds {half}, which is half of a character. Give valid Unicode.") from None
    return [trim(text.replace("\r\n", "\n")) for text in texts]


def read_scope(scope: str | None) -> str:
    return read_texts(["" if scope is None else scope], 1)[0]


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


def _optional(column: Sequence[Any] | None, count: int) -> list[Any]:
    if isinstance(column, str):
        raise EprError("Give a batch's contexts and scopes as lists, with one entry for each text.")
    return [""] * count if column is None else ["" if one is None else one for one in column]
