"""This module finds the pieces of a step that its operator takes as arguments, and names the role of each."""

import re
from collections.abc import Collection

from epr_assets.evaluation.qdmr.logical_form import phrases
from epr_assets.evaluation.qdmr.logical_form.operators import Operator
from epr_assets.evaluation.qdmr.logical_form.phrases import first_present
from epr_assets.evaluation.qdmr.logical_form.references import REFERENCE, references, text_after
from epr_assets.evaluation.qdmr.steps import MalformedError


def arguments_of(step: str, operator: Operator, properties: Collection[str]) -> dict[str, str]:
    found = references(step)
    match operator:
        case Operator.SELECT:
            return {"sub": step}
        case Operator.FILTER:
            return {"sub": found[0], "condition": text_after(step, found[0])}
        case Operator.PROJECT:
            return {"sub": found[0], "projection": REFERENCE.sub(" ", step)}
        case Operator.AGGREGATE | Operator.UNION | Operator.COMPARISON:
            return {"operand": _only_references(step)}
        case Operator.SUPERLATIVE:
            return {"sub": found[0], "attribute": found[1]}
        case Operator.COMPARATIVE:
            return {"sub": found[0], "attribute": found[1], "condition": text_after(step, found[1])}
        case Operator.GROUP:
            left, right = _cut(step, "for each")
            return {"value": _reference_or_last_word(left), "key": _reference_or_last_word(right)}
        case Operator.INTERSECTION:
            left, right = _cut(step, first_present(step, phrases.INTERSECTION))
            return {"projection": left, "intersection": _only_references(right)}
        case Operator.DISCARD:
            left, right = _cut(step, first_present(step, phrases.DISCARD))
            return {"sub": left, "exclude": right}
        case Operator.SORT:
            left, right = _cut(step, first_present(step, reversed(phrases.SORT)))
            return {"sub": left, "order": right}
        case Operator.ARITHMETIC:
            return _arithmetic(step, properties)
        case Operator.BOOLEAN:
            return _boolean(step, properties)


def _arithmetic(step: str, properties: Collection[str]) -> dict[str, str]:
    parts = re.split(",|and", step)
    if len(parts) == 2 and not properties:
        raise MalformedError(f"{step!r} names no calculation")
    if len(parts) == 2 and ("difference" in properties or "division" in properties):
        return {"left": _last_word(parts[0]), "right": _only_references(parts[1]) or parts[1]}
    return {"operand": _only_references(step)}


def _boolean(step: str, properties: Collection[str]) -> dict[str, str]:
    found = references(step)
    if "logical_and" in properties:
        return {"sub": _only_references(step)}
    if found and ("if_exist" in properties or step.split()[1].startswith("#")):
        return {"sub": found[0], "condition": text_after(step, found[0])}
    if len(found) == 1:
        return {"sub": found[0], "condition": REFERENCE.sub(" ", step)}
    return {"condition": step}


def _cut(step: str, phrase: str) -> list[str]:
    if step.count(phrase) != 1:
        raise MalformedError(f"{step!r} repeats {phrase!r}")
    return step.split(phrase)


def _only_references(text: str) -> str:
    return " ".join(references(text))


def _reference_or_last_word(text: str) -> str:
    found = references(text)
    return found[0] if found else _last_word(text)


def _last_word(text: str) -> str:
    if not text.strip():
        raise MalformedError("an argument is empty")
    return text.split()[-1]
