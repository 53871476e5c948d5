"""Finds which column of a table plays which role, such as the input or the output."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from epr_assets.data.tables.table import Table
from epr_assets.errors import EprError

INPUT_ALIASES = ("input", "question", "prompt", "source", "text", "query", "utterance", "instruction", "sentence")
OUTPUT_ALIASES = ("output", "answer", "completion", "target", "label", "category", "response", "intent")
LISTED_NAMES = 30
TWO_COLUMNS = (
    "Give each example a row, with its input and its output in separate columns: a .csv file under the header "
    'input,output or a .jsonl file with lines such as {"input": "...", "output": "..."}.'
)
_FLAGS = ("input", "output", "context", "scope", "verdict")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


@dataclass(frozen=True)
class Column:
    """A wanted column: the one called `name` or, if no name is given, the only one called by an alias.

    A number for a name counts from 1, and says that the table has no header.
    """

    role: str
    name: str | int | None = None
    aliases: tuple[str, ...] = ()
    required: bool = True

    def matches(self, name: str) -> bool:
        accepted = self.aliases if self.name is None else (comparable(str(self.name)),)
        return bool(comparable(name)) and comparable(name) in accepted


def example_columns(input: str | int | None, output: str | int | None, **others: str | int | None) -> list[Column]:
    """Return the columns of a table of examples: its two sides, and those other roles that have a name."""
    sides = [Column("input", input, INPUT_ALIASES), Column("output", output, OUTPUT_ALIASES)]
    return [*sides, *(Column(role, name) for role, name in others.items() if name)]


def match_columns(table: Table, columns: Sequence[Column]) -> dict[str, str]:
    """Return each role's name in the header, or refuse a header that leaves a role in doubt."""
    header = [name for name in table.header if name.strip()]
    for same, count in Counter(map(comparable, header)).items():
        if count > 1:
            raise EprError(
                f"{table.name}: {count} columns are called {same!r}, apart from case and spaces. Rename one."
            )
    named = {name for name in header for column in columns if column.name is not None and column.matches(name)}
    candidates = {
        column: [name for name in header if column.matches(name) and (column.name is not None or name not in named)]
        for column in columns
    }
    doubts = {one: found for one, found in candidates.items() if len(found) > 1 or (one.required and not found)}
    if doubts:
        raise unclear_columns(table, doubts)
    for name in named:
        if len(rivals := [column for column, found in candidates.items() if name in found]) > 1:
            roles = " and the ".join(column.role for column in rivals)
            raise EprError(f"{table.name}: {listed([name])} cannot be both the {roles}. {ask_for_names(rivals)}")
    return {column.role: found[0] for column, found in candidates.items() if found}


def unclear_columns(table: Table, candidates: Mapping[Column, Sequence[str]]) -> EprError:
    """Make the error that asks for the columns that have no candidate in the header, or several."""
    names = [name for name in table.header if name.strip()]
    if len(names) == 1 and any(column.role in ("input", "output") for column in candidates):
        return EprError(f"{table.name}: it has only one column, {listed(names)}. {TWO_COLUMNS}")
    causes = "; ".join(_cause(column, found) for column, found in candidates.items())
    return EprError(
        f"{table.name}: {causes}. Its columns are {listed(names)}. {ask_for_names(candidates)}{table.header_doubt}"
    )


def _cause(column: Column, found: Sequence[str]) -> str:
    if found:
        return f"the {column.role} could be any of {listed(found)}"
    if column.name is not None:
        return f"there is no column {str(column.name)!r} for the {column.role}"
    return f"no column is evidently the {column.role}"


def ask_for_names(columns: Iterable[Column]) -> str:
    ways = [
        f"the {column.role} with --{column.role}"
        if column.role in _FLAGS
        else f"the {column.role} column {column.name or column.aliases[0]!r}"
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


def words_of(name: str) -> list[str]:
    """Split a name such as `userQuestion` or `best_answer` into its lower-case words."""
    return [word.lower() for word in _WORD.findall(name)]
