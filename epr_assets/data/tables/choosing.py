"""This module chooses the columns of a new dataset.

It is more careful than a run, which must go on reading what it always has. The choice is then written down by name.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from epr_assets.data.tables.columns import (
    CHAT_NAMES,
    INPUT_ALIASES,
    OUTPUT_ALIASES,
    Column,
    UnclearColumnsError,
    comparable,
    describe_doubt,
    example_columns,
    listed,
    named_columns,
)
from epr_assets.data.tables.header import reads_like_data
from epr_assets.data.tables.limits import MIN_INPUTS
from epr_assets.data.tables.read import read_table
from epr_assets.errors import EprError

_PLAUSIBLE_WORDS = {"input": set(INPUT_ALIASES), "output": {*OUTPUT_ALIASES, "reply", "solution"}}
_BOOKKEEPING_WORDS = {
    *("id", "idx", "index", "unnamed", "number", "split", "type", "date", "time", "url", "lang", "language"),
    *("len", "length", "count", "token", "score", "start", "end"),
}
_ANNOTATION_WORDS = {"note", "remark", "comment", "author", "user", "created", "updated", "timestamp"}
_CHAT = re.compile(r"""\s*\[\s*\{.*?["'](role|from)["']""", re.DOTALL)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


@dataclass(frozen=True)
class Choice:
    """A choice has a column for each required role, the columns that are evidently a context, and any notes."""

    columns: dict[str, str | int]
    contexts: list[str]
    notes: list[str]


def choose(path: Path, flags: Mapping[str, str | None]) -> Choice:
    """A file is a log of chats if it has a column of them, and no evident pair of an input and an output."""
    try:
        return _choose_columns(path, *_read_header(path, flags))
    except EprError:
        if flags.get("output") in (None, flags.get("input")) and (choice := _choose_chat(path, flags)):
            return choice
        raise


def _choose_chat(path: Path, flags: Mapping[str, str | None]) -> Choice | None:
    try:
        table = read_table(path, [Column("chat", flags.get("input"), CHAT_NAMES, any_will_do=True)])
    except UnclearColumnsError:
        return None
    chat = table.names["chat"]
    if not any(_CHAT.match(row["chat"]) for row in table.rows):
        return None
    named = named_columns(context=flags.get("context") or None, scope=flags.get("scope") or None)
    columns: dict[str, str | int] = {"chat": chat, **{column.role: str(column.name) for column in named}}
    taken = [comparable(str(name)) for name in columns.values()]
    return Choice(columns, [name for name in table.header if comparable(name) == "context" not in taken], [])


def _read_header(path: Path, flags: Mapping[str, str | None]) -> tuple[list[str], dict[str, str | int]]:
    """Return the file's column names, and what the flags name. Digits are numbers unless the header has them."""
    names: dict[str, str | int] = {role: name for role, name in flags.items() if name}
    numbers: dict[str, str | int] = {
        role: int(name) for role, name in flags.items() if name and re.fullmatch(r"[0-9]{1,6}", name)
    }
    if {"input", "output"} <= numbers.keys() and numbers.keys() == names.keys():
        with suppress(EprError):
            return _header(path, names), names
        return _header(path, numbers), numbers
    return _header(path, names), names


def _choose_columns(path: Path, header: Sequence[str], named: Mapping[str, str | int]) -> Choice:
    """Ask about a role with several plausible columns. A command with flags only gets a note, if one is evident."""
    columns = _required(named)
    taken = {name for name in header for column in columns if column.name and column.matches(name)}
    free = {comparable(name): name for name in header if name and name not in taken}
    contexts = [free.pop("context")] if "context" in free else []
    instructed = "instruction" in free if "input" not in named else comparable(str(named["input"])) == "instruction"
    if instructed and "input" in free and "context" not in named:
        contexts.append(free.pop("input"))
        # Alpaca's `text` is the other columns joined.
        free.pop("text", None)
    candidates = {
        column: [name for name in header if column.matches(name)]
        if column.name
        else _plausible(column, list(free.values()), header)
        for column in columns
    }
    notes: list[str] = []
    for column, found in candidates.items():
        evident = [name for name in found if column.matches(name)]
        if named.keys() - {"scope"} and len(found) > len(evident) == 1:
            candidates[column] = evident
            notes.append(f"The {column.role} could be any of {listed(found)}: check that {evident[0]!r} is right.")
    if doubts := {column: found for column, found in candidates.items() if len(found) != 1}:
        raise EprError(f"{path}: {describe_doubt(header, doubts)}")
    chosen: dict[str, str | int] = {
        column.role: int(found[0]) if column.numbered else found[0] for column, found in candidates.items()
    }
    if not any(column.numbered for column in columns) and any(map(reads_like_data, taken)):
        notes.append("The first row is read as the header. If it is an example, name the columns by number to keep it.")
    if instructed and not named.keys() - {"scope"}:
        return _alpaca(path, Choice(chosen, contexts, notes), free.get("system"))
    return Choice(chosen, contexts, notes)


def _alpaca(path: Path, choice: Choice, system: str | None) -> Choice:
    """A file for one task, or a few, repeats its `instruction` as a chat does its system message."""
    task = str(choice.columns["input"])
    inputs = [name for name in choice.contexts if comparable(name) == "input"]
    if (
        inputs
        and len({row["task"].strip() for row in read_table(path, [Column("task", task)]).rows} - {""}) < MIN_INPUTS
    ):
        contexts = [name for name in choice.contexts if name not in inputs]
        return Choice(choice.columns | {"input": inputs[0], "system": task}, contexts, choice.notes)
    return replace(choice, columns=choice.columns | {"system": system}) if system else choice


def _required(named: Mapping[str, str | int]) -> list[Column]:
    columns = example_columns(named.get("input"), named.get("output"), named.get("context"), named.get("scope"))
    return [column for column in columns if column.required]


def _header(path: Path, named: Mapping[str, str | int]) -> list[str]:
    return read_table(path, [replace(column, any_will_do=True) for column in _required(named)]).header


def _plausible(column: Column, free: Sequence[str], header: Sequence[str]) -> list[str]:
    """Return the columns with an evident name for the role, and those that a person might mean in their place."""
    evident = {comparable(name) for name in free if column.matches(name)}
    # These two names as often describe an example as they are one side of it.
    weak = evident == {"category"} or (evident == {"source"} and "target" not in map(comparable, header))

    def is_rival(name: str) -> bool:
        words = {re.sub(r"(?<=..)s$", "", word.lower()) for word in _WORD.findall(name)}
        if comparable(name) in INPUT_ALIASES + OUTPUT_ALIASES or words & _BOOKKEEPING_WORDS:
            return False
        if words & _PLAUSIBLE_WORDS["output"]:
            # In `label_text`, the word "text" does not suggest an input.
            words.discard("text")
        return (weak and not words & _ANNOTATION_WORDS) or bool(words & _PLAUSIBLE_WORDS[column.role])

    return [name for name in free if column.matches(name) or is_rival(name)]
