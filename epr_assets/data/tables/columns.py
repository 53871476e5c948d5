"""This module finds which column of a file plays which role, such as the input or the output."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from epr_assets.errors import EprError

INPUT_ALIASES = ("input", "question", "prompt", "source", "text", "query", "utterance", "instruction", "sentence")
OUTPUT_ALIASES = ("output", "answer", "completion", "target", "label", "category", "response", "intent")
LISTED_NAMES = 30


@dataclass(frozen=True)
class Column:
    """The caller wants the column called `name` or, if no name is given, the only one called by an alias."""

    role: str
    name: str | None = None
    aliases: tuple[str, ...] = ()
    required: bool = True
    flag: str | None = None

    def matches(self, name: str) -> bool:
        accepted = self.aliases if self.name is None else (self.name,)
        return bool(_comparable(name)) and _comparable(name) in map(_comparable, accepted)


def example_columns(input: str | None, output: str | None, context: str | None) -> list[Column]:
    """Return the columns of a table of examples. The context is optional unless it is named."""
    return [
        Column("input", input, INPUT_ALIASES, flag="--input"),
        Column("output", output, OUTPUT_ALIASES, flag="--output"),
        Column("context", context, ("context",), required=context is not None, flag="--context"),
    ]


def match_columns(header: Sequence[str], columns: Sequence[Column]) -> dict[str, int]:
    """Return each role's position in the header, or refuse a header that leaves a role in doubt."""
    _refuse_duplicates(header)
    named = {name for name in header for column in columns if column.name is not None and column.matches(name)}
    positions: dict[str, int] = {}
    unsettled: dict[Column, list[str]] = {}
    for column in columns:
        found = [name for name in header if column.matches(name) and (column.name is not None or name not in named)]
        if len(found) == 1:
            positions[column.role] = header.index(found[0])
        elif found or column.required:
            unsettled[column] = found
    if unsettled:
        causes = "; ".join(_cause(column, found) for column, found in unsettled.items())
        raise EprError(f"{causes}. Its columns are {listed(header)}. {ask_for_names(unsettled)}")
    for position in positions.values():
        rivals = [column for column in columns if positions.get(column.role) == position]
        if len(rivals) > 1:
            roles = " and the ".join(column.role for column in rivals)
            raise EprError(
                f"{listed([header[position]])} cannot be both the {roles}. "
                f"Its columns are {listed(header)}. {ask_for_names(rivals)}"
            )
    return positions


def ask_for_names(columns: Iterable[Column]) -> str:
    ways = [
        f"the {column.role} with {column.flag}"
        if column.flag
        else f"the {column.role} column {listed([column.name or next(iter(column.aliases), column.role)])}"
        for column in columns
    ]
    return f"Name {' and '.join(ways)}."


def listed(names: Iterable[str]) -> str:
    """List names for a message, briefly even where a row of data was taken for the header."""
    shown = [repr(name.strip()[:80]) for name in names if name.strip()]
    more = f" and {len(shown) - LISTED_NAMES:,} more" if len(shown) > LISTED_NAMES else ""
    return ", ".join(shown[:LISTED_NAMES]) + more


def _comparable(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _refuse_duplicates(header: Sequence[str]) -> None:
    counts = Counter(map(_comparable, header))
    for name in header:
        if _comparable(name) and counts[_comparable(name)] > 1:
            raise EprError(
                f"{counts[_comparable(name)]} columns are called {listed([name])}, apart from case and spaces. "
                "Give each its own name."
            )


def _cause(column: Column, found: list[str]) -> str:
    if found:
        return f"the {column.role} could be any of {listed(found)}"
    if column.name is not None:
        return f"there is no column {column.name!r} for the {column.role}"
    return f"no column is evidently the {column.role}"
