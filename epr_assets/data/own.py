"""A user's own dataset is read from their files at each run."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from epr_assets.data.chats.tools import derive_tools, merge_tools, read_tools_file
from epr_assets.data.dataset import Dataset, Rows, Split
from epr_assets.data.own_files import ExampleFile, OwnFiles, read_file
from epr_assets.data.splits import cut_dev
from epr_assets.data.tables.limits import MIN_INPUTS
from epr_assets.errors import EprError
from epr_assets.runtime.chat import Tool, read_calls
from epr_assets.runtime.example import trim
from epr_assets.settings import DataSettings


class OwnDataset(Dataset):
    def __init__(self, name: str, entry: OwnFiles, folder: Path) -> None:
        self._name, self._entry, self._folder = name, entry, folder
        self._files: dict[Split, ExampleFile] = {}
        self.dev_is_cut_from_train = not entry.dev

    @property
    def instruction(self) -> str:
        return trim(self.file("train").instruction)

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
        file = read_file(self._folder / name, entry, None if split == "train" else lambda: self.file("train"))
        inputs, needed = len({example.input for example in file.examples}), MIN_INPUTS if split == "train" else 1
        if inputs < needed:
            raise EprError(
                f"{file.path} has {inputs} different inputs with an output{file.losses()}. "
                f"Add rows: it needs {needed} or more."
            )
        return file
