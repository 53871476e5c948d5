"""A user's own dataset is read from their files at each run."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import StrictInt

from epr_assets.data.dataset import Dataset, Rows, Split
from epr_assets.data.settings import DataSettings
from epr_assets.data.splits import cut_dev
from epr_assets.data.tables.read import example_columns, read_table
from epr_assets.errors import EprError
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
    input: str | StrictInt | None = None
    """The input column. A number without quotes counts from 1, and says that the files have no header."""
    output: str | StrictInt | None = None
    """The output column."""
    context: str | StrictInt | None = None
    """A column that is shown with the input, such as a table's schema."""


@dataclass(frozen=True)
class ExampleFile:
    path: Path
    unused_columns: list[str]
    examples: list[Example]
    left_out: dict[str, int]
    """This counts the rows that were left out, for each reason that occurred."""

    def describe(self) -> str:
        left_out = ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())
        return f"{len(self.examples):,} rows of {self.path.name}" + (f" (left out: {left_out})" if left_out else "")


class OwnDataset(Dataset):
    def __init__(self, name: str, entry: OwnFiles, folder: Path) -> None:
        self._name, self._entry, self._folder = name, entry, folder
        self._files: dict[Split, ExampleFile] = {}
        self.dev_is_cut_from_train = not entry.dev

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
        columns = example_columns(entry.input, entry.output, entry.context)
        # A context column counts only once it is named: one that appears later must not change every prompt.
        table = read_table(path, [column for column in columns if column.required or column.name])
        rows = [Example(trim(row["input"]), trim(row["output"]), trim(row.get("context", ""))) for row in table.rows]
        left_out = {
            "blank": table.blank_rows,
            "with no input": sum(not row.input for row in rows),
            "with no output": sum(bool(row.input) and not row.output for row in rows),
        }
        examples = [row for row in rows if row.input and row.output]
        inputs, needed = len({example.input for example in examples}), MIN_TRAIN_ROWS if split == "train" else 1
        if inputs < needed:
            raise EprError(f"{path} has {inputs} different inputs with an output. Add rows: it needs {needed} or more.")
        unused = [name or f"column {at}" for at, name in enumerate(table.header, 1) if name not in table.names.values()]
        return ExampleFile(path, unused, examples, {why: count for why, count in left_out.items() if count})
