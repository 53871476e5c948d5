"""This module decides which of QDMR's operators a step applies."""

import re
from enum import Enum, auto

from epr_assets.evaluation.qdmr.logical_form import phrases
from epr_assets.evaluation.qdmr.logical_form.phrases import has, joined, phrases_of
from epr_assets.evaluation.qdmr.logical_form.references import references
from epr_assets.evaluation.qdmr.steps import MalformedError


class Operator(Enum):
    SELECT = auto()
    FILTER = auto()
    PROJECT = auto()
    AGGREGATE = auto()
    GROUP = auto()
    SUPERLATIVE = auto()
    COMPARATIVE = auto()
    UNION = auto()
    INTERSECTION = auto()
    DISCARD = auto()
    SORT = auto()
    BOOLEAN = auto()
    ARITHMETIC = auto()
    COMPARISON = auto()


_PRECEDENCE = (
    Operator.BOOLEAN,
    Operator.SUPERLATIVE,
    Operator.GROUP,
    Operator.COMPARATIVE,
    Operator.INTERSECTION,
    Operator.ARITHMETIC,
)
_AGGREGATE_CUES = joined(phrases_of(*phrases.AGGREGATES), ("#", "of #"))
_SUPERLATIVE_CUES = joined(("is", "are", "is the", "are the"), phrases_of(phrases.SUPERLATIVES))
_COMPARATIVE_CUES = (
    *phrases_of(phrases.COMPARATIVES),
    *("is", "are", "was", "has", "have", "contain", "contains", "include", "includes"),
    *joined(("start", "starts", "begin", "begins", "end", "ends"), ("with",)),
)
_ARITHMETIC_CUES = phrases_of(phrases.ARITHMETIC)


def operator_of(step: str) -> Operator:
    candidates = _candidates(step)
    for operator in _PRECEDENCE:
        if operator in candidates:
            return operator
    if len(candidates) > 1:
        candidates -= {Operator.PROJECT, Operator.FILTER}
    if len(candidates) != 1:
        raise MalformedError(f"no single operator fits {step!r}")
    return candidates.pop()


def _candidates(step: str) -> set[Operator]:
    n = len(references(step))
    opens = step.startswith("#")
    where = has(step, "where")
    bordered = bool(re.search(r"^#[0-9]+ |#[0-9]+$", step))
    arithmetic = step.removeprefix("the ").startswith(_ARITHMETIC_CUES)
    fits = {
        Operator.SELECT: n == 0,
        Operator.FILTER: 1 <= n <= 3 and opens,
        Operator.PROJECT: n == 1 and bool(re.search(" #[0-9]", step)),
        Operator.AGGREGATE: n == 1 and has(step, *_AGGREGATE_CUES),
        Operator.GROUP: n >= 1 and has(step, "for each"),
        Operator.SUPERLATIVE: n == 2 and opens and where and has(step, *_SUPERLATIVE_CUES),
        Operator.COMPARATIVE: n in (2, 3)
        and step.startswith(("#", "the #"))
        and where
        and has(step, *_COMPARATIVE_CUES),
        Operator.UNION: n >= 2 and bool(re.fullmatch("(?:[#0-9, ]|and|or)+", step)),
        Operator.INTERSECTION: n >= 2 and has(step, "both") and has(step, "and"),
        Operator.DISCARD: n in (1, 2) and bordered and has(step, *phrases.DISCARD),
        Operator.SORT: has(step, *phrases.SORT),
        Operator.BOOLEAN: step.lower().startswith(("if ", "is ", "are ", "did ")),
        Operator.ARITHMETIC: arithmetic and (n >= 2 or (n == 1 and has(step, "and"))),
        Operator.COMPARISON: n >= 2 and step.lower().startswith("which"),
    }
    return {operator for operator, fit in fits.items() if fit}
