"""`epr add` checks a user's files, and writes their dataset into epr.toml."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import tomlkit

from epr_assets import files
from epr_assets.config.describing import describe
from epr_assets.config.project import FILE_NAME, DatasetEntry, Project, check_name
from epr_assets.data.dataset import Split
from epr_assets.data.own import OwnDataset
from epr_assets.data.tables.choosing import choose
from epr_assets.data.tables.columns import listed
from epr_assets.errors import EprError
from epr_assets.evaluation.metrics import find_metric, suited_metric
from epr_assets.home import Home, locked

BASELINES = ["zero_shot", "fixed", "nearest"]


def add_dataset(
    name: str,
    paths: Mapping[Split, Path | None],
    tools: Path | None,
    columns: Mapping[str, str | None],
    metric: str | None,
) -> list[str]:
    """Add the dataset, and give what there is to tell of the data. Nothing is written unless every check passes."""
    check_name(name)
    with locked(Home.from_environment().lock("epr-toml"), f"another change to {FILE_NAME}"):
        project = Project.load()
        if name in project.dataset_names:
            raise EprError(f"The name {name} is taken. Choose another, or edit the dataset in {FILE_NAME}.")
        if metric:
            find_metric(metric, project.folder)
        splits = [split for split, path in paths.items() if path]
        given = {str(split): path for split, path in paths.items()} | {"tools": tools}
        sources = {key: _relative(path, project.folder) for key, path in given.items() if path}
        dataset, chosen, notes = _read_files(name, sources, splits, columns, project.folder)
        lines = [*describe(dataset, splits, chosen, project.values), *notes]
        outputs = [example.output for example in dataset.file("train").examples]
        if not metric and "evaluation.metric" not in project.values and (suited := suited_metric(outputs)):
            metric = suited[0]
            lines.append(f"Metric: {', '.join(suited)}")
        # These stand in the file and not in the code, so that an older dataset goes on running what it always has.
        settings: dict[str, object] = {"evaluation.metric": metric} if metric else {}
        settings |= {} if "evaluation.baselines" in project.values else {"evaluation.baselines": BASELINES}
        table = {**sources, **chosen, "default_method": "epr_plus", "few_scores": True}
        _append(project.folder / FILE_NAME, name, table, settings)
    return [*lines, f"Added {name} to {FILE_NAME}. Next: epr run {name}"]


def _relative(path: Path, folder: Path) -> str:
    path = folder / path.expanduser()
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _read_files(
    name: str, sources: Mapping[str, str], splits: Sequence[Split], flags: Mapping[str, str | None], folder: Path
) -> tuple[OwnDataset, dict[str, str | int], list[str]]:
    """Read every file under the columns of the training file. Return the dataset, the columns and any notes."""
    path = folder / sources["train"]

    def read(columns: Mapping[str, str | int]) -> OwnDataset:
        dataset = OwnDataset(name, DatasetEntry.model_validate({**sources, **columns}), folder)
        for split in splits:
            dataset.file(split)
        return dataset

    choice = choose(path, flags)
    chosen, contexts, notes = choice.columns, choice.contexts, choice.notes
    if not contexts or flags.get("context") is not None:
        return read(chosen), chosen, notes
    try:
        if len(contexts) > 1:
            raise EprError(f"{path}: the context could be any of {listed(contexts)}.")
        with_context = {**chosen, "context": contexts[0]}
        return read(with_context), with_context, notes
    except EprError as error:
        if flags.get("input") or flags.get("output") or "chat" in chosen:
            # The columns that the user named are not refused over one that nobody asked for.
            return read(chosen), chosen, [*notes, f"No context is used, because of this: {error}"]
        raise EprError(
            f"{error} With no flags, the input is {chosen['input']!r} and the context is sought in {listed(contexts)}. "
            'Choose with --input and --context, or give --context "" for none.'
        ) from error


def _append(path: Path, name: str, table: Mapping[str, str | int], settings: Mapping[str, object]) -> None:
    """The table is added as text at the end, so that what is there stays byte for byte."""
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
