"""`epr add` checks a user's files, and writes their dataset into epr.toml."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import tomlkit

from epr_assets import files
from epr_assets.config.project import FILE_NAME, DatasetEntry, Project, check_name
from epr_assets.data.dataset import Split
from epr_assets.data.own import OwnDataset
from epr_assets.data.tables.choosing import choose_columns, read_header
from epr_assets.data.tables.columns import listed
from epr_assets.errors import EprError
from epr_assets.evaluation.metrics import find_metric
from epr_assets.home import Home
from epr_assets.locks import locked
from epr_assets.serving.template import Template


def add_dataset(
    name: str, paths: Mapping[Split, Path | None], columns: Mapping[str, str | None], metric: str | None
) -> list[str]:
    """Add the dataset, and give what there is to tell of the data. Nothing is written unless every check passes."""
    check_name(name)
    with locked(Home.from_environment().lock("epr-toml"), f"another change to {FILE_NAME}"):
        project = Project.load()
        if name in project.dataset_names:
            raise EprError(f"The name {name} is taken. Choose another, or edit the dataset in {FILE_NAME}.")
        if metric:
            find_metric(metric, project.folder)
        given = {split: path for split, path in paths.items() if path}
        sources = {split: _relative(path, project.folder) for split, path in given.items()}
        dataset, chosen, notes = _read_files(name, sources, columns, project.folder)
        lines = [f"{split}: {dataset.file(split).describe()}" for split in given]
        lines += [*_describe_columns(dataset, given, chosen), *notes]
        lines += _observations(dataset, project, split_off="dev" not in given)
        table: dict[str, str | int] = {str(split): source for split, source in sources.items()}
        # In the file and not in the code, so that a dataset which is already served keeps its method.
        _append(project.folder / FILE_NAME, name, {**table, **chosen, "default_method": "epr_plus"}, metric)
    return [*lines, f"Added {name} to {FILE_NAME}. Next: epr run {name}"]


def _relative(path: Path, folder: Path) -> str:
    path = folder / path.expanduser()
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _read_files(
    name: str, sources: Mapping[Split, str], flags: Mapping[str, str | None], folder: Path
) -> tuple[OwnDataset, dict[str, str | int], list[str]]:
    """Read every file under the columns of the training file. Return the dataset, the columns and any notes."""
    path = folder / sources["train"]
    header, named = read_header(path, flags)

    def read(columns: Mapping[str, str | int]) -> OwnDataset:
        keys: dict[str, str | int] = {str(split): source for split, source in sources.items()}
        dataset = OwnDataset(name, DatasetEntry.model_validate({**keys, **columns}), folder)
        for split in sources:
            dataset.file(split)
        return dataset

    choice = choose_columns(path, header, named)
    chosen, contexts, notes = choice.columns, choice.contexts, choice.notes
    if not contexts or flags.get("context") is not None:
        return read(chosen), chosen, notes
    try:
        if len(contexts) > 1:
            raise EprError(f"{path}: the context could be any of {listed(contexts)}.")
        with_context = {**chosen, "context": contexts[0]}
        return read(with_context), with_context, notes
    except EprError as error:
        if named:
            # The columns that the user named are not refused over one that nobody asked for.
            return read(chosen), chosen, [*notes, f"No context is used, because of this: {error}"]
        raise EprError(
            f"{error} With no flags, the input is {chosen['input']!r} and the context is sought in {listed(contexts)}. "
            'Choose with --input and --context, or give --context "" for none.'
        ) from error


def _describe_columns(dataset: OwnDataset, splits: Iterable[Split], chosen: Mapping[str, str | int]) -> list[str]:
    lines = ["Columns: " + ", ".join(f"{role} = {column!r}" for role, column in chosen.items())]
    if unused := dict.fromkeys(name for split in splits for name in dataset.file(split).unused_columns):
        lines.append(f"Unused columns: {listed(unused)}")
    if isinstance(chosen["input"], int):
        first = dataset.file("train").examples[0]
        lines.append(f"Read with no header, so the first example is {listed([first.input, first.output])}")
    return lines


def _observations(dataset: OwnDataset, project: Project, split_off: bool) -> list[str]:
    train, dev = dataset.rows("train").examples, dataset.rows("dev").examples
    pattern = project.values.get("prompt.template")
    template = Template.suited_to(train, str(pattern) if pattern else None, "", numbered_steps=False)
    inputs = {example.input for example in train}
    return [
        *([f"Split by a hash of the input: {len(train):,} train, {len(dev):,} dev"] if split_off else []),
        f"Repeated training rows, which count once: {len(train) - len(set(train)):,}",
        f"Dev rows whose input is also in train: {sum(example.input in inputs for example in dev):,}",
        f"Template: {template.pattern!r}",
    ]


def _append(path: Path, name: str, table: Mapping[str, str | int], metric: str | None) -> None:
    """The table is added as text at the end, so that what is there stays byte for byte."""
    before = path.read_bytes().decode() if path.exists() else ""
    added = tomlkit.dumps({"datasets": {name: table}})
    if metric:
        added += f"evaluation.metric = {tomlkit.string(metric).as_string()}\n"
    gap = "" if not before.strip() else "\n" if before.endswith("\n") else "\n\n"
    text = before + (gap + added).replace("\n", "\r\n" if "\r\n" in before else "\n")
    try:
        Project.parse(text.removeprefix("\ufeff"), path.parent)
    except ValueError as error:
        raise EprError(f"Cannot add to {path}: {error}. Write its datasets as [datasets.NAME] tables.") from error
    with files.replacing(path.resolve()) as draft:
        draft.write_bytes(text.encode())
        if path.exists():
            shutil.copymode(path, draft)
