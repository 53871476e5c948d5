"""A project is a folder, with the datasets and settings of its `epr.toml`."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from epr_assets.config.profiles import profile_values
from epr_assets.config.schema import FIELDS, AllSettings, flatten, setting_of, validate
from epr_assets.data.dataset import Dataset
from epr_assets.data.datasets import BUILT_IN
from epr_assets.data.own import OwnDataset
from epr_assets.data.own_files import OwnFiles
from epr_assets.errors import EprError, unknown
from epr_assets.methods.table import METHODS

FILE_NAME = "epr.toml"
FEW_QUERIES = 100


class DatasetEntry(OwnFiles):
    """These are the keys of `[datasets.NAME]`. Any setting may stand beside them."""

    default_method: Literal["epr", "epr_plus"] = "epr"
    """What is registered where `registry.method` is not set. `epr add` writes `epr_plus`."""
    few_scores: bool = False
    """Under `quick`, score 100 queries, which is enough for `epr_plus`, unless a run trains another method."""
    schedule: str | None = None
    """When to look for changes and re-run, as a cron line in UTC."""
    watch: bool = False
    """Re-run as soon as the examples in the source files change."""


@dataclass(frozen=True)
class Project:
    folder: Path
    entries: Mapping[str, DatasetEntry]
    values: Mapping[str, object]
    dataset_values: Mapping[str, Mapping[str, object]]

    @classmethod
    def load(cls, folder: Path = Path()) -> Self:
        path = folder.resolve() / FILE_NAME
        try:
            return cls.parse(path.read_text(encoding="utf-8-sig") if path.exists() else "", path.parent)
        except (EprError, OSError, ValueError) as error:
            raise EprError(f"In {path}: {error}") from error

    @classmethod
    def parse(cls, text: str, folder: Path) -> Self:
        tree = tomllib.loads(text)
        tables = tree.pop("datasets", {})
        if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            raise EprError("Write each dataset as a table of its own, headed [datasets.NAME].")
        entries, dataset_values = {}, {}
        for name, table in tables.items():
            entries[name], dataset_values[name] = _read_table(name, flatten(table))
        project = cls(folder, entries, flatten(tree), dataset_values)
        for name in project.dataset_names:
            project.settings(name)
        return project

    @property
    def file(self) -> Path:
        return self.folder / FILE_NAME

    @property
    def dataset_names(self) -> list[str]:
        return list(dict.fromkeys([*BUILT_IN, *self.entries]))

    def files(self, dataset: str) -> list[Path]:
        entry = self.entries.get(dataset, DatasetEntry())
        return [self.folder / name for name in (entry.train, entry.dev, entry.test, entry.tools) if name]

    def dataset(self, name: str) -> Dataset:
        return BUILT_IN.get(name) or OwnDataset(name, self.entries[name], self.folder)

    def settings(
        self, dataset: str, overrides: Mapping[str, object] | None = None, methods: Sequence[str] = ()
    ) -> AllSettings:
        """Each layer beats the one before: the profile, epr.toml, its table for the dataset, the overrides.

        A run whose `methods` name `epr`, and not the dataset's default method, registers `epr` in its place.
        """
        if dataset not in self.dataset_names:
            raise unknown("dataset", dataset, self.dataset_names, "Add one of your own with `epr add`.")
        chosen = {**self.values, **self.dataset_values.get(dataset, {}), **(overrides or {})}
        defaults = profile_values(AllSettings(chosen)["profile"], dataset, own=dataset not in BUILT_IN)
        entry = self.entries.get(dataset, DatasetEntry())
        method = entry.default_method
        defaults["registry.method"] = "epr" if "epr" in methods and method not in methods else method
        settings = AllSettings(chosen, defaults)
        if (entry.few_scores or settings["labels.feedback"] == "answer") and _few_scores_do(settings, methods):
            return AllSettings(chosen, defaults | {"labels.queries": FEW_QUERIES})
        return settings


def _few_scores_do(settings: AllSettings, methods: Sequence[str]) -> bool:
    """The contrastive recipe learns from the labelled queries alone, where `epr_plus` only fits a few weights."""
    trained = [METHODS[name] for name in methods or [settings["registry.method"]] if name in METHODS]
    return settings["profile"] == "quick" and not any(method.recipe == "contrastive" for method in trained)


def check_name(name: str) -> None:
    """A dataset's name is also that of a folder, a Dagster partition and a registered model."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,49}", name):
        raise EprError(f"{name!r} cannot name a dataset. Use up to 50 lower-case letters, digits, '_' and '-'.")


def _read_table(name: str, table: dict[str, object]) -> tuple[DatasetEntry, dict[str, object]]:
    check_name(name)
    own_keys = DatasetEntry.model_fields
    for key in table:
        if key not in own_keys and setting_of(key) not in FIELDS:
            raise unknown(f"key of [datasets.{name}]", key, [*own_keys, *FIELDS])
    entry = validate(DatasetEntry, {key: table[key] for key in table if key in own_keys}, f"datasets.{name}.")
    if name in BUILT_IN and entry.model_fields_set - {"schedule"}:
        raise EprError(f"{name} is built in: it has no files to name or watch. Give your dataset another name.")
    if name not in BUILT_IN and not entry.train:
        raise unknown("dataset", name, BUILT_IN, f'A dataset of your own needs train = "FILE" in [datasets.{name}].')
    return entry, {key: table[key] for key in table if key not in own_keys}
