"""`epr add` checks a user's files, and writes their dataset into epr.toml."""

import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import tomlkit

from epr_assets import files
from epr_assets.config.choosing import choose
from epr_assets.config.describing import describe, show_examples
from epr_assets.config.project import FILE_NAME, Project, check_name, connect_to_mlflow
from epr_assets.data.dataset import Split
from epr_assets.data.logs.mlflow import PREFIX
from epr_assets.data.logs.sources import load_sources
from epr_assets.data.own import OwnDataset, OwnFiles, collecting_no_garbage
from epr_assets.data.tables.columns import listed, match_columns
from epr_assets.data.tables.table import Table
from epr_assets.errors import EprError
from epr_assets.evaluation.metrics import find_metric, suited_metric
from epr_assets.home import Home, locked
from epr_assets.settings import DataSettings

Keys = dict[str, object]
"""Keys of a `[datasets.NAME]` table."""


@collecting_no_garbage()
def add_dataset(
    name: str,
    sources: Mapping[Split, Sequence[str]],
    tools: str | None,
    columns: Mapping[str, str | None],
    shared_scope: str | None = None,
    metric: str | None = None,
) -> list[str]:
    """Add the dataset, and return the lines that describe it. Nothing is written unless every check passes."""
    check_name(name)
    project = Project.load()
    if name in project.dataset_names:
        raise EprError(f"The name {name} is taken. Choose another, or edit the dataset in {FILE_NAME}.")
    if metric:
        find_metric(metric, project.folder)
    splits = [split for split, given in sources.items() if given]
    keys: Keys = {split: _relative(sources[split], project.folder) for split in splits}
    if tools:
        keys["tools"] = _relative([tools], project.folder)
    if shared_scope is not None:
        keys["shared_scope"] = shared_scope
    dataset, chosen, notes = _read(name, keys, splits, columns, project)
    lines = [*describe(dataset, splits, chosen, project.values), *notes]
    outputs = [example.output for example in dataset.file("train").examples]
    if not metric and "evaluation.metric" not in project.values and (suited := suited_metric(outputs)):
        metric = suited[0]
        lines.append(f"Metric: {', '.join(suited)}")
    with locked(Home.from_environment().lock("epr-toml"), f"another change to {FILE_NAME}"):
        _append(project.file, name, keys | chosen, {"evaluation.metric": metric} if metric else {})
    return [*lines, *show_examples(dataset.file("train")), f"Added {name} to {FILE_NAME}. Next: epr run {name}"]


def _relative(sources: Sequence[str], folder: Path) -> str | list[str]:
    """Return the sources as epr.toml names them: relative to its folder where they lie inside it."""

    def relative(path: Path) -> str:
        return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()

    names = [one if one.startswith(PREFIX) else relative(folder / Path(one).expanduser()) for one in sources]
    return names[0] if len(names) == 1 else names


def _read(
    name: str, keys: Keys, splits: Sequence[Split], flags: Mapping[str, str | None], project: Project
) -> tuple[OwnDataset, Keys, list[str]]:
    """Read every file under the columns of the training file. Return the dataset, its columns and any notes."""
    table, numbered = _load(keys, flags, project.folder)
    choice = choose(table, flags)
    chosen: Keys = {role: int(column) if numbered else column.strip() for role, column in choice.columns.items()}
    if flags.get("verdict") == "":
        chosen["verdict"] = ""

    def read(columns: Keys) -> OwnDataset:
        dataset = OwnDataset(name, OwnFiles.model_validate(keys | columns), project.folder, connect_to_mlflow, table)
        dataset.use(DataSettings.model_validate({"mask": project.values.get("data.mask")}))
        for split in splits:
            dataset.file(split)
        return dataset

    if not choice.contexts or flags.get("context") is not None:
        return read(chosen), chosen, choice.notes
    try:
        if len(choice.contexts) > 1:
            raise EprError(f"{table.name}: the context could be any of {listed(choice.contexts)}.")
        with_context = chosen | {"context": choice.contexts[0].strip()}
        return read(with_context), with_context, choice.notes
    except EprError as error:
        dataset = read(chosen)
        if flags.get("input") or flags.get("output") or "chat" in chosen:
            # The columns that the user named are not refused over one that nobody asked for.
            return dataset, chosen, [*choice.notes, f"No context is used, because of this: {error}"]
        raise EprError(
            f"{error} With no flags, the input is {chosen['input']!r} and the context is sought in "
            f'{listed(choice.contexts)}. Choose with --input and --context, or give --context "" for none.'
        ) from error


def _load(keys: Keys, flags: Mapping[str, str | None], folder: Path) -> tuple[Table, bool]:
    """Load the training table, and tell whether the flags number its columns. Digits do, unless they are names."""
    names = {role: name for role, name in flags.items() if name}
    entry = OwnFiles.model_validate(keys | names)
    sources = entry.sources("train", folder)
    if not ({"input", "output"} <= names.keys() and all(re.fullmatch("[0-9]{1,6}", name) for name in names.values())):
        return load_sources(sources, entry.columns(), connect_to_mlflow), False
    with suppress(EprError):
        table = load_sources(sources, entry.columns(), connect_to_mlflow)
        match_columns(table, entry.columns())
        return table, False
    numbered = OwnFiles.model_validate(keys | {role: int(name) for role, name in names.items()})
    return load_sources(sources, numbered.columns(), connect_to_mlflow), True


def _append(path: Path, name: str, table: Mapping[str, object], settings: Mapping[str, object]) -> None:
    """Add the table as text at the end, so that what is there stays byte for byte."""
    before = path.read_bytes().decode() if path.exists() else ""
    added = tomlkit.dumps({"datasets": {name: table}})
    added += "".join(f"{key} = {tomlkit.item(value).as_string()}\n" for key, value in settings.items())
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
