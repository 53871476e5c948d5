"""A user's own dataset is read from their files at each run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import StrictInt

from epr_assets.data.chats.log import ChatLog, beside_chats
from epr_assets.data.chats.tools import derive_tools, merge_tools, read_tools_file
from epr_assets.data.dataset import Dataset, Rows, Split
from epr_assets.data.settings import DataSettings
from epr_assets.data.splits import cut_dev
from epr_assets.data.tables.columns import CHAT_NAMES, ChatsError, Column, example_columns, named_columns
from epr_assets.data.tables.read import Table, read_table
from epr_assets.errors import EprError
from epr_assets.serving.calls import Tool, read_calls
from epr_assets.serving.example import Example, trim
from epr_assets.settings import Settings

MIN_TRAIN_ROWS = 10


class OwnFiles(Settings):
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
    scope: str | StrictInt | None = None
    """A column that says whose example a row is. An input sees its own scope's examples, and those with none."""


@dataclass(frozen=True)
class ExampleFile:
    path: Path
    unused_columns: list[str]
    examples: list[Example]
    left_out: dict[str, int]
    """This counts the rows that were left out, for each reason that occurred."""
    log: ChatLog | None = None

    def describe(self) -> str:
        return f"{len(self.examples):,} rows of {self.path.name}{self.losses()}"

    def losses(self) -> str:
        left_out = ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())
        return f" (left out: {left_out})" if left_out else ""


class OwnDataset(Dataset):
    def __init__(self, name: str, entry: OwnFiles, folder: Path) -> None:
        self._name, self._entry, self._folder = name, entry, folder
        self._files: dict[Split, ExampleFile] = {}
        self.dev_is_cut_from_train = not entry.dev

    @cached_property
    def instruction(self) -> str:
        log = self.file("train").log
        return log.instruction() if log else ""

    @cached_property
    def tools(self) -> Sequence[Tool]:
        if not (self._entry.tools or self.file("train").log):
            return ()
        calls = [call for example in self.rows("train").examples for call in read_calls(example.output)]
        return (merge_tools(self.tool_lists) or derive_tools(calls)) if calls else ()

    @cached_property
    def tool_lists(self) -> list[list[Tool]]:
        """These are the definitions that the user gave, in a file of their own or else in the training rows."""
        if self._entry.tools:
            return [read_tools_file(self._folder / self._entry.tools)]
        log = self.file("train").log
        return log.tool_lists() if log else []

    def read(self, split: Split, settings: DataSettings, downloads: Path) -> Rows:
        return self.rows(split)

    def rows(self, split: Split) -> Rows:
        if split == "test" or self._entry.dev:
            file = self.file(split)
            return Rows(file.examples, file.describe())
        file = self.file("train")
        train, dev = cut_dev(file.examples)
        examples = train if split == "train" else dev
        return Rows(examples, f"{len(examples):,} {split} rows cut from the {file.describe()}")

    def file(self, split: Split) -> ExampleFile:
        """Each file is read once, so that a run sees one state of it."""
        if split not in self._files:
            self._files[split] = self._read_file(split)
        return self._files[split]

    def _read_file(self, split: Split) -> ExampleFile:
        entry = self._entry
        name = getattr(entry, split)
        if not name:
            raise EprError(f'{self._name} has no {split} file. Add {split} = "FILE" to [datasets.{self._name}].')
        path = self._folder / name
        table = self._read_table(path)
        log = ChatLog(path, table) if "chat" in table.names else None
        if log:
            instruction = log.instruction() if split == "train" else self.instruction
            examples, left_out = [chat.example(instruction) for chat in log.conversations], log.left_out
        else:
            examples, left_out = _examples(table)
        unused = [name or f"column {at}" for at, name in enumerate(table.header, 1) if name not in table.names.values()]
        counts = {why: count for why, count in {"blank": table.blank_rows, **left_out}.items() if count}
        file = ExampleFile(path, unused, examples, counts, log)
        inputs, needed = len({example.input for example in examples}), MIN_TRAIN_ROWS if split == "train" else 1
        if inputs < needed:
            raise EprError(
                f"{path} has {inputs} different inputs with an output{file.losses()}. "
                f"Add rows: it needs {needed} or more."
            )
        return file

    def _read_table(self, path: Path) -> Table:
        entry = self._entry
        names_sides = entry.input is not None or entry.output is not None
        if entry.chat and names_sides:
            raise EprError(f"[datasets.{self._name}] has chat beside input or output. Keep either chat or those two.")
        if not entry.chat:
            columns = example_columns(entry.input, entry.output, entry.context, entry.scope)
            try:
                # A context column counts only once it is named: one that appears later must not change every prompt.
                return read_table(path, [column for column in columns if column.required])
            except ChatsError:
                if names_sides:
                    raise
        others = [*named_columns(context=entry.context, scope=entry.scope), *beside_chats()]
        return read_table(path, [Column("chat", entry.chat, CHAT_NAMES), *others])


def _examples(table: Table) -> tuple[list[Example], dict[str, int]]:
    """Give a table's examples, and how many rows were left out for each reason."""
    rows = [
        Example(
            trim(row["input"]), trim(row["output"]), trim(row.get("context", "")), scope=row.get("scope", "").strip()
        )
        for row in table.rows
    ]
    left_out = {
        "with no input": sum(not row.input for row in rows),
        "with no output": sum(bool(row.input) and not row.output for row in rows),
    }
    return [row for row in rows if row.input and row.output], left_out
