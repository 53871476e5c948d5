"""A user's own dataset: the keys that name its sources and columns, and their reading at each run."""

import gc
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from pydantic import StrictInt

from epr_assets import hashing
from epr_assets.data.conversations import Setup
from epr_assets.data.dataset import Dataset, Rows, Split
from epr_assets.data.logs import mlflow
from epr_assets.data.logs.shapes import find_log_columns
from epr_assets.data.logs.sources import load_sources
from epr_assets.data.reading import LISTED_LINES, ExampleFile, Reading, read_examples
from epr_assets.data.splits import cut_dev
from epr_assets.data.tables.columns import Column, example_columns, match_columns
from epr_assets.data.tables.table import Table
from epr_assets.data.tools import read_tools_file
from epr_assets.data.verdicts import REJECTED, find_verdicts
from epr_assets.errors import EprError
from epr_assets.runtime.chat import Turn
from epr_assets.runtime.corrections import Corrections, CorrectionsFile, corrections_path
from epr_assets.runtime.example import Example
from epr_assets.settings import DataSettings, Section

MIN_INPUTS = 10
SPLITS: tuple[Split, ...] = ("train", "dev", "test")

log = logging.getLogger(__name__)


class OwnFiles(Section):
    """The keys of `[datasets.NAME]` that say where a user's examples are."""

    train: str | list[str] | None = None
    """The training examples: a file relative to `epr.toml`, a list of files, or `mlflow:EXPERIMENT`."""
    dev: str | list[str] | None = None
    """The dev examples. Unset: a tenth of `train`, chosen by a hash."""
    test: str | list[str] | None = None
    """The test examples."""
    tools: str | None = None
    """A JSON file that defines the tools. Unset: a log's own, or else derived from its calls."""
    chat: str | None = None
    """The column that holds whole chats, in place of `input` and `output`."""
    input: str | StrictInt | None = None
    """The column of inputs or requests. A number without quotes counts from 1, in files that have no header."""
    output: str | StrictInt | None = None
    """The column of outputs or replies."""
    context: str | StrictInt | None = None
    """A column that is shown with the input, such as a table's schema."""
    system: str | None = None
    """A column of system messages. What most rows share is the instruction, and the rest is context."""
    scope: str | StrictInt | None = None
    """A column that says whose example a row is. An input sees its own scope's examples, and the shared ones."""
    shared_scope: str | StrictInt | None = None
    """The scope whose rows every scope sees. Unset: none, and a blank scope is refused."""
    verdict: str | StrictInt | None = None
    """A column that says whether a reply was right, beside the evident ones. `""` ignores verdicts and corrections."""

    def sources(self, split: Split, folder: Path) -> list[Path | str]:
        """Return a split's files as paths, and its MLflow experiments as `mlflow:EXPERIMENT`."""
        named = getattr(self, split) or []
        names = [named] if isinstance(named, str) else named
        return [name if name.startswith(mlflow.PREFIX) else folder / name for name in names]

    def paths(self, folder: Path) -> list[Path]:
        """Return all the files that the keys name."""
        files = [source for split in SPLITS for source in self.sources(split, folder) if isinstance(source, Path)]
        return files + ([folder / self.tools] if self.tools else [])

    def columns(self, training: bool = True) -> list[Column]:
        """Return the wanted columns. A dev or test file need not have system messages or verdicts."""
        # A context column counts only once it is named: one that appears later must not change every prompt.
        columns = example_columns(self.input, self.output, context=self.context, scope=self.scope)
        optional = {"system": self.system, "verdict": self.verdict}
        columns += [Column(role, name, required=training) for role, name in optional.items() if name]
        return [Column("chat", self.chat), *columns[2:]] if self.chat else columns


class OwnDataset(Dataset):
    """A user's dataset. Each split is read once, so a run sees one state of it. `training` saves loading that table."""

    def __init__(
        self, name: str, entry: OwnFiles, folder: Path, connect: mlflow.Connect, training: Table | None = None
    ) -> None:
        self._name = name
        self._entry = entry
        self._folder = folder
        self._connect = connect
        self._training = training
        self._files: dict[Split, ExampleFile] = {}
        self._train_and_dev: tuple[list[Example], list[Example]] | None = None
        self._mask: bool | None = None
        self.dev_is_cut_from_train = not entry.dev
        first = next((source for source in entry.sources("train", folder) if isinstance(source, Path)), None)
        self.corrections_path = corrections_path(name, folder, first)

    @property
    def setups(self) -> Mapping[str, Setup]:
        return self.file("train").log.setups

    @property
    def masked(self) -> bool:
        return self.file("train").is_log if self._mask is None else self._mask

    @cached_property
    def corrections(self) -> Corrections:
        return CorrectionsFile(self.corrections_path).read()

    def metric(self, split: str) -> str:
        kinds = {Turn("assistant", example.output).is_call for example in self.file("train").examples}
        if True not in kinds:
            return "em"
        return "calls" if False in kinds else "json"

    def stamp(self) -> str:
        paths = [*self._entry.paths(self._folder), self.corrections_path]
        stats = (path.stat() for path in paths if path.exists())
        sources = (source for split in SPLITS for source in self._entry.sources(split, self._folder))
        traces = [mlflow.traces_stamp(source, self._connect) for source in sources if isinstance(source, str)]
        return hashing.fingerprint(
            [(one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in stats], traces
        )

    def read(self, split: Split, settings: DataSettings, downloads: Path) -> Rows:
        self.use(settings)
        return self.rows(split)

    def use(self, settings: DataSettings) -> None:
        """Read under these settings from now on."""
        if settings.mask != self._mask:
            self._mask = settings.mask
            self._files, self._train_and_dev = {}, None

    def rows(self, split: Split) -> Rows:
        """Return a split's rows. The corrections apply to the training file, before dev is cut from it."""
        file = self.file(split if split == "test" or self._entry.dev else "train")
        if split != "train" and file is not self._files.get("train"):
            return Rows(file.examples, file.describe())
        examples = self.corrections.applied_to(file.examples)
        origin = file.describe()
        if corrections := len(self.corrections.examples):
            origin += f", with {corrections:,} corrections"
        if split == "train" and (overruled := self.corrections.overruled(file.examples)):
            log.warning(
                "A correction overrules line %s of %s. `epr correct %s --remove ID` lets the file's row through.",
                ", ".join(str(row.line) for row in overruled[:LISTED_LINES]),
                file.name,
                self._name,
            )
        if self._entry.dev:
            return Rows(examples, origin)
        train, dev = self._train_and_dev = self._train_and_dev or cut_dev(examples)
        examples = dev if split == "dev" else train
        return Rows(examples, f"{len(examples):,} {split} rows cut from the {origin}")

    def file(self, split: Split) -> ExampleFile:
        """Return what a split's own sources hold, before any correction."""
        if split not in self._files:
            with collecting_no_garbage():
                self._files[split] = self._read(split)
        return self._files[split]

    def _read(self, split: Split) -> ExampleFile:
        entry, name = self._entry, self._name
        if not (sources := entry.sources(split, self._folder)):
            raise EprError(f'{name} has no {split} file. Add {split} = "FILE" to [datasets.{name}].')
        if entry.chat and (entry.input is not None or entry.output is not None):
            raise EprError(f"[datasets.{name}] has the key chat beside input or output. Keep either chat or those two.")
        if entry.shared_scope is not None and not entry.scope:
            raise EprError("A shared scope needs a column of scopes. Name it with --scope (in epr.toml, scope).")
        columns = entry.columns(training=split == "train")
        loaded = self._training if split == "train" else None
        table = loaded or load_sources(sources, columns, self._connect)
        names = _find_columns(table, columns)
        reading = Reading(
            names,
            find_verdicts(table, names, evident=entry.verdict != ""),
            None if entry.shared_scope is None else str(entry.shared_scope).strip(),
            read_tools_file(self._folder / entry.tools) if entry.tools else None,
            self._mask,
        )
        short_name = " and ".join(source.name if isinstance(source, Path) else source for source in sources)
        file = read_examples(short_name, table, reading, None if split == "train" else self.file("train"))
        inputs = len({example.input for example in file.examples})
        needed = MIN_INPUTS if split == "train" else 1
        if inputs < needed:
            judged = ' Or ignore the verdicts, with --verdict "".' if REJECTED in file.log.left_out else ""
            raise EprError(
                f"{table.name} has {inputs} different inputs with an output{file.losses()}. "
                f"Add rows: it needs {needed} or more.{judged}"
            )
        return file


def _find_columns(table: Table, columns: list[Column]) -> dict[str, str]:
    """Match the columns by name. If neither side is named or evident, the table may be a log."""
    try:
        return match_columns(table, columns)
    except EprError:
        if any(column.name for column in columns[:2]) or not (sides := find_log_columns(table, None, None)):
            raise
    return sides | match_columns(table, columns[2:])


@contextmanager
def collecting_no_garbage() -> Iterator[None]:
    """Pause Python's cycle collector, which would walk a file's millions of new objects again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
