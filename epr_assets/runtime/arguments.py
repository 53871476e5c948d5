"""What an application passes to a retriever is checked here, and its texts are trimmed as those of a file are."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, TypedDict

from epr_assets.errors import EprError
from epr_assets.runtime.chat import context_of
from epr_assets.runtime.example import Example, trim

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
    inputs: Sequence[str], outputs: Sequence[str], contexts: Contexts, scopes: ScopeNames
) -> list[Example]:
    rows = zip(read_queries(inputs, contexts, scopes), read_texts(outputs, len(inputs)), strict=True)
    examples = [replace(query, output=output) for query, output in rows]
    if not all(example.input and example.output for example in examples):
        raise EprError("An example needs both an input and an output. Nothing was added.")
    return examples


def read_queries(texts: Sequence[str], contexts: Contexts, scopes: ScopeNames) -> list[Example]:
    inputs = read_texts(texts, len(texts))
    beside, owners = _optional(contexts, len(inputs)), _optional(scopes, len(inputs))
    beside = [context_of(one) if isinstance(one, list | tuple) else one for one in beside]
    rows = zip(inputs, read_texts(beside, len(inputs)), read_texts(owners, len(inputs)), strict=True)
    return [Example(text, context=context, scope=scope) for text, context, scope in rows]


def read_texts(texts: Sequence[str], count: int) -> list[str]:
    if isinstance(texts, str) or len(texts) != count or not all(isinstance(text, str) for text in texts):
        raise EprError("Give texts and scopes as strings, and a batch as lists of strings of equal length.")
    try:
        "".join(texts).encode()
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise EprError(f"A text holds {half}, which is half of a character. Give valid Unicode.") from None
    return [trim(text.replace("\r\n", "\n")) for text in texts]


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
