"""What the rows' system messages share is the instruction. What a row's says beyond that goes into its context."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from epr_assets.runtime.example import Example, trim


def shared_instruction(systems: Iterable[str]) -> str:
    """Give the system message that all rows share, or else the lines with which all of them begin."""
    lines = zip(*(system.split("\n") for system in set(systems)), strict=False)
    return "\n".join(same[0] for same in takewhile(lambda same: len(set(same)) == 1, lines))


def beyond(instruction: str, system: str) -> str:
    shares_it = f"{system}\n".startswith(f"{instruction}\n")
    return trim(system[len(instruction) :]) if shares_it else system


def with_system(example: Example, system: str) -> Example:
    return replace(example, context=f"system: {system}\n{example.context}".rstrip()) if system else example
