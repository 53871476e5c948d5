"""Chooses the columns of a new dataset, and asks where a person might mean another.

`epr add` writes the choice into epr.toml by name, so a run never has to ask.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from epr_assets.data.logs.shapes import find_log_columns
from epr_assets.data.own import MIN_INPUTS
from epr_assets.data.tables.columns import (
    INPUT_ALIASES,
    OUTPUT_ALIASES,
    Column,
    comparable,
    example_columns,
    listed,
    match_columns,
    unclear_columns,
    words_of,
)
from epr_assets.data.tables.header import reads_like_data
from epr_assets.data.tables.table import Table
from epr_assets.data.verdicts import corrects, doubtful_verdicts, find_verdicts, looks_like_verdict
from epr_assets.errors import EprError

_PLAUSIBLE_WORDS = {"input": set(INPUT_ALIASES), "output": {*OUTPUT_ALIASES, "reply", "solution"}}
# These count only where no column has a more usual name.
_RARER_WORDS = {"input": {"request"}, "output": {"generation", "chosen", "preferred"}}
_BOOKKEEPING_WORDS = {
    *("id", "idx", "index", "unnamed", "number", "split", "type", "date", "time", "url", "lang", "language"),
    *("len", "length", "count", "token", "score", "start", "end", "non", "rejected"),
}
_ANNOTATION_WORDS = {"note", "remark", "comment", "author", "user", "created", "updated", "timestamp"}
_SCOPE_WORDS = {"customer", "tenant", "client", "organization", "organisation", "org", "account", "workspace"}


@dataclass
class Choice:
    """A column for each role that has one, the columns that are evidently a context, and notes for the user."""

    columns: dict[str, str]
    contexts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def choose(table: Table, flags: Mapping[str, str | None]) -> Choice:
    """Choose the columns that the flags leave open. An empty flag says that its role has none."""
    others = [Column(role, name) for role, name in flags.items() if name and role not in ("input", "output")]
    named = match_columns(table, others)
    if sides := find_log_columns(table, flags.get("input"), flags.get("output")):
        choice = Choice(sides | named)
        choice.contexts = [name for name in _unused(table, choice) if comparable(name) == "context"]
    else:
        choice = _choose_sides(table, {role: name for role, name in flags.items() if name})
    if flags.get("verdict") is None:
        _ask_about_verdicts(table, choice)
    owners = [name for name in _unused(table, choice) if " ".join(_words(name) - {"id", "name"}) in _SCOPE_WORDS]
    if owners and "scope" not in named:
        choice.notes.append(
            f"Every request sees every row. If {owners[0]!r} says whose a row is, keep them apart with "
            f'scope = "{owners[0]}" in epr.toml (--scope).'
        )
    return choice


def _unused(table: Table, choice: Choice) -> list[str]:
    return [name for name in table.header if name not in choice.columns.values()]


def _choose_sides(table: Table, named: Mapping[str, str]) -> Choice:
    """Choose a table's input and output, or ask where several columns are plausible.

    A user who has named some columns gets the evident one for the rest, with a note.
    """
    others = {role: name for role, name in named.items() if role not in ("input", "output")}
    columns = example_columns(named.get("input"), named.get("output"), **others)
    taken = {name for name in table.header for column in columns if column.name and column.matches(name)}
    free = {comparable(name): name for name in table.header if name.strip() and name not in taken}
    contexts = [free.pop("context")] if "context" in free else []
    instructed = comparable(named["input"]) == "instruction" if "input" in named else "instruction" in free
    if instructed and "input" in free and "context" not in named:
        contexts.append(free.pop("input"))
        # Alpaca's `text` is the other columns joined.
        free.pop("text", None)
    flagged = bool(named.keys() - {"scope", "verdict"})
    notes = []
    candidates = {column: _candidates(column, list(free.values()), table) for column in columns}
    for column, found in candidates.items():
        evident = [name for name in found if column.matches(name)]
        if flagged and len(found) > len(evident) == 1:
            candidates[column] = evident
            notes.append(f"The {column.role} could be any of {listed(found)}: check that {evident[0]!r} is right.")
    if "output" not in named:
        _ask_if_output_is_verdict(table, candidates[columns[1]], set(free.values()) - set(candidates[columns[0]]))
    if doubts := {column: found for column, found in candidates.items() if len(found) != 1}:
        raise unclear_columns(table, doubts)
    chosen = match_columns(table, [Column(column.role, found[0]) for column, found in candidates.items()])
    if any(reads_like_data(name) and not name.isdigit() for name in chosen.values()):
        notes.append("The first row is read as the header. If it is an example, name the columns by number to keep it.")
    choice = Choice(chosen, contexts, notes)
    return _alpaca(table, choice, free.get("system")) if instructed and not flagged else choice


def _candidates(column: Column, free: Sequence[str], table: Table) -> list[str]:
    """Return the columns with an evident name for the role, and those that a person might mean in their place."""
    if column.name:
        return [name for name in table.header if column.matches(name)]
    evident = {comparable(name) for name in free if column.matches(name)}
    # These two names as often describe an example as they are one side of it.
    weak = evident == {"category"} or (evident == {"source"} and "target" not in map(comparable, table.header))
    plausible = _PLAUSIBLE_WORDS[column.role] | (set() if evident else _RARER_WORDS[column.role])

    def is_rival(name: str) -> bool:
        words = _words(name)
        if comparable(name) in INPUT_ALIASES + OUTPUT_ALIASES or words & _BOOKKEEPING_WORDS:
            return False
        if any(corrects(name, output) for output in free if comparable(output) in OUTPUT_ALIASES):
            return False
        if words & _PLAUSIBLE_WORDS["output"]:
            # In `label_text`, the word "text" does not suggest an input.
            words.discard("text")
        return (weak and not words & _ANNOTATION_WORDS) or bool(words & plausible)

    return [name for name in free if column.matches(name) or is_rival(name)]


def _ask_if_output_is_verdict(table: Table, outputs: Sequence[str], free: set[str]) -> None:
    """Refuse to take a `label` of 0 or 1 as the output if it may be a verdict on another column of sentences."""
    verdict = next((name for name in outputs if comparable(name) == "label" and looks_like_verdict(table, name)), None)
    plain = (
        name for name in table.header if name in free and not _words(name) & (_BOOKKEEPING_WORDS | _ANNOTATION_WORDS)
    )
    replies = [name for name in plain if name != verdict and (name in outputs or _holds_sentences(table, name))]
    if verdict and replies:
        raise EprError(
            f"{table.name}: {verdict!r} looks like a verdict, and the output could be any of "
            f"{listed([*replies, verdict])}. To learn only the right answers, give --output {replies[0]!r} "
            f"--verdict {verdict!r}. To learn {verdict!r} itself, give --output {verdict!r}."
        )


def _ask_about_verdicts(table: Table, choice: Choice) -> None:
    """Refuse a column that may hold verdicts until the user decides. Beside evident verdicts, a note is enough."""
    evident = find_verdicts(table, choice.columns)
    if not (doubtful := doubtful_verdicts(table, {*choice.columns.values(), *evident.columns})):
        return
    doubt = f"{listed(doubtful)} looks like a verdict on the replies. To learn only the good ones, give"
    if not any(evident.bad.values()):
        raise EprError(f'{table.name}: {doubt} --verdict {doubtful[0]!r}. To learn all, give --verdict "".')
    choice.notes.append(f'{doubt} verdict = "{doubtful[0]}" in epr.toml (--verdict).')


def _alpaca(table: Table, choice: Choice, system: str | None) -> Choice:
    """Give an Alpaca file its system message: its `instruction` if few differ, and else its `system` column."""
    task = choice.columns["input"]
    inputs = [name for name in choice.contexts if comparable(name) == "input"]
    if inputs and len({record.text(task).strip() for record in table.records} - {""}) < MIN_INPUTS:
        choice.contexts.remove(inputs[0])
        choice.columns |= {"input": inputs[0], "system": task}
    elif system:
        choice.columns["system"] = system
    return choice


def _holds_sentences(table: Table, column: str) -> bool:
    cells = [record.cells.get(column) for record in table.records[:100]]
    return sum(isinstance(cell, str) and " " in cell.strip() for cell in cells) > len(cells) / 2


def _words(name: str) -> set[str]:
    return {re.sub(r"(?<=..)s$", "", word) for word in words_of(name)}
