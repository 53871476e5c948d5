"""A decomposition is a list of steps that refer to each other, and exact match (EM) compares two such lists."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

# Real decompositions run to a few hundred characters. This bounds the work that a runaway prediction can cause.
MAX_CHARACTERS = 4000


class MalformedError(ValueError):
    """The text cannot be read as a decomposition, so it matches nothing."""


def split_steps(decomposition: str) -> list[str]:
    """Cut at semicolons and drop `return`, even inside a word, as the official scorers do."""
    return [" ".join(piece.replace("return", "").split()) for piece in decomposition.split(";")]


def exact_match(gold: str, prediction: str) -> bool:
    """Say whether the steps are the same, apart from spacing, case and `return`."""
    return [step.lower() for step in split_steps(gold)] == [step.lower() for step in split_steps(prediction)]


def bounded_steps(decomposition: str) -> list[str]:
    """Return the steps, or raise MalformedError if there are none or they are too long to analyse."""
    steps = split_steps(decomposition)
    if not any(steps):
        raise MalformedError("there are no steps")
    if len(";".join(steps)) > MAX_CHARACTERS:
        raise MalformedError(f"longer than {MAX_CHARACTERS} characters")
    return steps


def step_number(digits: str) -> int:
    """Return the number in a reference. `int` alone would also take signs, underscores and other scripts' digits."""
    if not (digits.isascii() and digits.isdigit()):
        raise MalformedError(f"#{digits} is not a reference")
    return int(digits)


def dependency_order(references: Mapping[int, Iterable[int]]) -> list[int]:
    """Return the step numbers, ordered so that each comes after those it refers to."""
    try:
        order = list(TopologicalSorter(references).static_order())
    except CycleError as error:
        raise MalformedError("the references form a cycle") from error
    if len(order) > len(references):
        raise MalformedError("a reference points at no step")
    return order
