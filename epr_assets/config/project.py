"""`epr.toml`: a project's datasets and settings."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from epr_assets.config.layers import KEYS, build_settings, validate
from epr_assets.config.profiles import profile_values
from epr_assets.config.settings import Section, Settings, flatten
from epr_assets.data.datasets import BUILT_IN
from epr_assets.errors import EprError, unknown

FILE_NAME = "epr.toml"


class DatasetEntry(Section):
    """The keys of `[datasets.NAME]`. Any setting may stand beside them."""

    train: str | None = None
    """The file of training examples, relative to `epr.toml`."""
    dev: str | None = None
    """The file of dev examples. Unset: a tenth of `train`, chosen by a hash of the input."""
    test: str | None = None
    """The file of test examples."""
    input: str | None = None
    """The input column."""
    output: str | None = None
    """The output column."""
    context: str | None = None
    """A column that is shown with the input, such as a table's schema."""
    default_method: Literal["epr", "epr_plus"] = "epr"
    """What is registered where `registry.method` is not set. `epr add` writes `epr_plus`."""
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
    def dataset_names(self) -> list[str]:
        return list(dict.fromkeys([*BUILT_IN, *self.entries]))

    def files(self, dataset: str) -> list[Path]:
        entry = self.entries[dataset]
        return [self.folder / name for name in (entry.train, entry.dev, entry.test) if name]

    def settings(self, dataset: str, overrides: Mapping[str, object] | None = None) -> Settings:
        """Each layer beats the one before: the profile, epr.toml, its table for the dataset, the overrides."""
        if dataset not in self.dataset_names:
            raise unknown("dataset", dataset, self.dataset_names, "Add one of your own with `epr add`.")
        values = {**self.values, **self.dataset_values.get(dataset, {}), **(overrides or {})}
        defaults = profile_values(build_settings(values).profile, dataset, own=dataset not in BUILT_IN)
        if dataset in self.entries:
            defaults["registry.method"] = self.entries[dataset].default_method
        return build_settings(defaults | values)

    def running(self, dataset: str, methods: Sequence[str]) -> Self:
        """A run that names `epr`, and not the dataset's default method, registers `epr` in its place."""
        entry = self.entries.get(dataset)
        if not entry or "epr" not in methods or entry.default_method in methods:
            return self
        return replace(self, entries={**self.entries, dataset: entry.model_copy(update={"default_method": "epr"})})


def check_name(name: str) -> None:
    """A dataset's name is also that of a folder, a Dagster partition and a registered model."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,49}", name):
        raise EprError(f"{name!r} cannot name a dataset. Use up to 50 lower-case letters, digits, '_' and '-'.")


def _read_table(name: str, table: dict[str, object]) -> tuple[DatasetEntry, dict[str, object]]:
    check_name(name)
    own_keys = DatasetEntry.model_fields
    for key in table:
        if key not in own_keys and key not in KEYS:
            raise unknown(f"key of [datasets.{name}]", key, [*own_keys, *KEYS])
    entry = validate(DatasetEntry, {key: table[key] for key in table if key in own_keys}, f"datasets.{name}.")
    if name in BUILT_IN and entry.model_fields_set - {"schedule"}:
        raise EprError(f"{name} is built in: it has no files to name or watch. Give your dataset another name.")
    if name not in BUILT_IN and not entry.train:
        raise unknown("dataset", name, BUILT_IN, f'A dataset of your own needs train = "FILE" in [datasets.{name}].')
    return entry, {key: table[key] for key in table if key not in own_keys}
