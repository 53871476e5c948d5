"""This module finds which column of a file plays which role, such as the input or the output."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from epr_assets.errors import EprError

INPUT_ALIASES = ("input", "question", "prompt", "source", "text", "query", "utterance", "instruction", "sentence")
OUTPUT_ALIASES = ("output", "answer", "completion", "target", "label", "category", "response", "intent")
CHAT_NAMES = ("messages", "conversations", "conversation", "chat", "turns")
LISTED_NAMES = 30
TWO_COLUMNS = (
    "Give each example a row, with its input and its output in separate columns: a .csv file under the header "
    'input,output or a .jsonl file with lines such as {"input": "...", "output": "..."}.'
)


class UnclearColumnsError(EprError):
    """The header has no column for a role, or several."""


class ChatsError(EprError):
    """An input and an output were looked for in a log of chats."""


@dataclass(frozen=True)
class Column:
    """The caller wants the column called `name` or, if no name is given, the only one called by an alias.

    `numbered` means that the table has no header, so that its columns are called "1", "2" and so on.
    `any_will_do` means that the first of several matches is taken, for a caller that only wants to see the header.
    """

    role: str
    name: str | None = None
    aliases: tuple[str, ...] = ()
    required: bool = True
    flag: str | None = None
    numbered: bool = False
    any_will_do: bool = False

    def matches(self, name: str) -> bool:
        accepted = self.aliases if self.name is None else (self.name,)
        return bool(comparable(name)) and comparable(name) in map(comparable, accepted)


def example_columns(
    input: str | int | None, output: str | int | None, context: str | int | None, scope: str | int | None = None
) -> list[Column]:
    """Return the columns of a table of examples. The context is optional unless it is named."""
    columns = [_column("input", input, INPUT_ALIASES), _column("output", output, OUTPUT_ALIASES)]
    evident = [Column("context", aliases=("context",), required=False, flag="--context")] if context is None else []
    return [*columns, *evident, *named_columns(context=context, scope=scope)]


def named_columns(**names: str | int | None) -> list[Column]:
    return [_column(role, name, ()) for role, name in names.items() if name is not None]


def _column(role: str, name: str | int | None, aliases: tuple[str, ...]) -> Column:
    return Column(
        role,
        None if name is None else str(name),
        aliases,
        flag=None if role == "system" else f"--{role}",
        numbered=isinstance(name, int),
    )


def match_columns(header: Sequence[str], columns: Sequence[Column]) -> dict[str, int]:
    """Return each role's position in the header, or refuse a header that leaves a role in doubt."""
    _refuse_duplicates(header)
    _refuse_both_sides_in_one(header, columns)
    named = {name for name in header for column in columns if column.name is not None and column.matches(name)}
    positions: dict[str, int] = {}
    unsettled: dict[Column, list[str]] = {}
    for column in columns:
        found = [name for name in header if column.matches(name) and (column.name is not None or name not in named)]
        if len(found) == 1 or (found and column.any_will_do):
            positions[column.role] = header.index(found[0])
        elif found or column.required:
            unsettled[column] = found
    if unsettled:
        raise UnclearColumnsError(describe_doubt(header, unsettled))
    for position in positions.values():
        rivals = [column for column in columns if positions.get(column.role) == position]
        if len(rivals) > 1:
            roles = " and the ".join(column.role for column in rivals)
            raise EprError(
                f"{listed([header[position]])} cannot be both the {roles}. "
                f"Its columns are {listed(header)}. {ask_for_names(rivals)}"
            )
    return positions


def describe_doubt(header: Sequence[str], candidates: Mapping[Column, Sequence[str]]) -> str:
    """Ask the user to name the columns that have no candidate in the header, or several."""
    causes = "; ".join(_cause(column, found) for column, found in candidates.items())
    return f"{causes}. Its columns are {listed(header)}. {ask_for_names(candidates)}"


def wants_examples(columns: Iterable[Column]) -> bool:
    return {"input", "output"} <= {column.role for column in columns}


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


def comparable(name: str) -> str:
    """Return a name without the differences of case and spacing, which do not count."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _refuse_both_sides_in_one(header: Sequence[str], columns: Sequence[Column]) -> None:
    if not wants_examples(columns):
        return
    names = [name for name in header if name.strip()]
    chats = [name for name in names if comparable(name) in CHAT_NAMES]
    sides = [column for column in columns if column.role in ("input", "output")]
    found = {name for name in names for column in sides if column.matches(name)}
    if chats and len(found) < 2 and found <= set(chats):
        others = f" Its columns are {listed(names)}: if two of them are an example, give them to --input and --output."
        raise ChatsError(
            f"{listed(chats)} seems to hold whole chats. Those are read if no input or output is named, and each is a "
            'JSON list of turns such as {"role": "user", "content": "..."}.' + (others if len(names) > 1 else "")
        )
    if len(names) == 1:
        raise EprError(f"it has only one column, {listed(names)}. {TWO_COLUMNS}")


def _refuse_duplicates(header: Sequence[str]) -> None:
    counts = Counter(map(comparable, header))
    for name in header:
        if comparable(name) and counts[comparable(name)] > 1:
            raise EprError(
                f"{counts[comparable(name)]} columns are called {listed([name])}, apart from case and spaces. "
                "Give each its own name."
            )


def _cause(column: Column, found: Sequence[str]) -> str:
    if found:
        return f"the {column.role} could be any of {listed(found)}"
    if column.name is not None:
        return f"there is no column {column.name!r} for the {column.role}"
    return f"no column is evidently the {column.role}"
