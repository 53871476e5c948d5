"""One of a user's files, a table or a log of chats, is read into examples here."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import StrictInt

from epr_assets.data.chats.log import ChatLog
from epr_assets.data.chats.system import beyond, shared_instruction, with_system
from epr_assets.data.tables.columns import CHAT_NAMES, ChatsError, Column, example_columns, named_columns
from epr_assets.data.tables.read import Table, read_table
from epr_assets.data.tables.table import TOOL_ROLES
from epr_assets.errors import EprError
from epr_assets.runtime.example import Example, trim
from epr_assets.settings import Section


class OwnFiles(Section):
    """These keys of `[datasets.NAME]` say where a user's examples are."""

    train: str | None = None
    """The file of training examples, relative to `epr.toml`."""
    dev: str | None = None
    """The file of dev examples. Unset: a tenth of `train`, chosen by a hash of the input."""
    test: str | None = None
    """The file of test examples."""
    tools: str | None = None
    """A JSON file that defines the tools. Unset: a chat log's own, or else derived from its calls."""
    chat: str | None = None
    """The column that holds whole chats, in place of `input` and `output`."""
    input: str | StrictInt | None = None
    """The input column. A number without quotes counts from 1, and says that the files have no header."""
    output: str | StrictInt | None = None
    """The output column."""
    context: str | StrictInt | None = None
    """A column that is shown with the input, such as a table's schema."""
    system: str | None = None
    """A column of system messages. What all rows share is the instruction, and the rest is context."""
    scope: str | StrictInt | None = None
    """A column that says whose example a row is. An input sees its own scope's examples, and those with none."""


@dataclass(frozen=True)
class ExampleFile:
    path: Path
    unused_columns: list[str]
    examples: list[Example]
    left_out: dict[str, int]
    """This counts the rows that were left out, for each reason that occurred."""
    instruction: str
    own_systems: int
    """This many examples have a system message in their context, since it says more than the instruction."""
    log: ChatLog | None

    def describe(self) -> str:
        return f"{len(self.examples):,} rows of {self.path.name}{self.losses()}"

    def losses(self) -> str:
        left_out = ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())
        return f" (left out: {left_out})" if left_out else ""


def read_file(path: Path, entry: OwnFiles, training: Callable[[], ExampleFile] | None) -> ExampleFile:
    """A dev or test file takes its instruction from the `training` file, which is read only if that is needed."""
    table = _read_table(path, entry, needs_system=not training)
    log = ChatLog(path, table) if "chat" in table.names else None
    if log:
        rows, left_out = [(chat.example, chat.system) for chat in log.conversations], log.left_out
    else:
        rows, left_out = _examples(table)
    systems = {system for _, system in rows}
    instruction = training().instruction if training and any(systems) else shared_instruction(systems)
    own = {system: beyond(instruction, system) for system in systems}
    examples = [with_system(example, own[system]) for example, system in rows]
    unused = [name or f"column {at}" for at, name in enumerate(table.header, 1) if name not in table.names.values()]
    counts = {why: count for why, count in {"blank": table.blank_rows, **left_out}.items() if count}
    return ExampleFile(path, unused, examples, counts, instruction, sum(bool(own[system]) for _, system in rows), log)


def _read_table(path: Path, entry: OwnFiles, needs_system: bool) -> Table:
    names_sides = entry.input is not None or entry.output is not None
    if entry.chat and names_sides:
        raise EprError(f"The dataset of {path} has the key chat beside input or output. Keep either chat or those two.")
    system = Column("system", entry.system, ("system",), required=needs_system and bool(entry.system))
    if not entry.chat:
        # A context column counts only once it is named: one that appears later must not change every prompt.
        columns = [c for c in example_columns(entry.input, entry.output, entry.context, entry.scope) if c.required]
        try:
            return read_table(path, [*columns, system] if entry.system else columns)
        except ChatsError:
            if names_sides:
                raise
    tools = [Column(name, aliases=(name,), required=False) for name in TOOL_ROLES]
    named = named_columns(context=entry.context, scope=entry.scope)
    return read_table(path, [Column("chat", entry.chat, CHAT_NAMES), *named, system, *tools])


def _examples(table: Table) -> tuple[list[tuple[Example, str]], dict[str, int]]:
    """Give a table's examples, each with its system message, and how many rows were left out for each reason."""
    rows, left_out = [], {"with no input": 0, "with no output": 0}
    for row in table.rows:
        input, output, context, system = (trim(row.get(role, "")) for role in ("input", "output", "context", "system"))
        if input and output:
            rows.append((Example(input, output, context, scope=row.get("scope", "").strip()), system))
        else:
            left_out["with no output" if input else "with no input"] += 1
    return rows, left_out
