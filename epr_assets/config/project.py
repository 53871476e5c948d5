"""A project is a folder with an `epr.toml`. Its settings lie over a profile's: a set of changes to the defaults."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from epr_assets.config.keys import build_settings, flatten, setting_of, validate
from epr_assets.data.built_in import BUILT_IN
from epr_assets.data.dataset import Dataset
from epr_assets.data.own import OwnDataset, OwnFiles
from epr_assets.errors import EprError, unknown
from epr_assets.home import Home
from epr_assets.methods.table import METHODS, default_methods
from epr_assets.migrate import upgrade_project
from epr_assets.settings import FIELDS, Profile, Settings
from epr_assets.tracking.server import TrackingServer

_FULL: dict[str, object] = {
    "data.pool_size": "all",
    "data.demo_rows": 5000,
    "holdout.size": 500,
    "labels.queries": "all",
    "labels.candidates": 50,
    "labels.positives": 5,
    "labels.same_output": 5,
    "training.epochs": 30,
    "training.batch_size": 120,
    "training.plus_queries": "all",
    "retrieval.sbert_model": "sentence-transformers/all-mpnet-base-v2",
    "prompt.max_examples": "all",
    "evaluation.size": "all",
    "evaluation.costly_size": 1000,
    "lm.scoring": "HuggingFaceTB/SmolLM2-1.7B",
}

_PAPER: dict[str, object] = _FULL | {
    "data.merge_repeats": False,
    "holdout.size": 0,
    "labels.same_output": "all",
    "labels.score_stop": False,
    "training.encoder": "google-bert/bert-base-uncased",
    "retrieval.lowercase": False,
    "retrieval.positive_weights": False,
    "retrieval.sbert_model": "sentence-transformers/paraphrase-mpnet-base-v2",
    "evaluation.costly_size": "all",
    "evaluation.embedding_map": True,
    "lm.scoring": "EleutherAI/gpt-neo-2.7B",
}

PROFILES: dict[Profile, dict[str, object]] = {"quick": {}, "full": _FULL, "paper": _PAPER}

FOR_DATASET: dict[tuple[Profile, str], dict[str, object]] = {
    ("quick", "demo"): {
        "labels.queries": 250,
        "labels.candidates": 6,
        "training.epochs": 8,
        "prompt.max_examples": 4,
        "evaluation.size": 100,
    },
    ("paper", "smcalflow"): {"labels.queries": 44_000},
}

FOR_OWN_DATA: dict[str, object] = {
    "data.pool_size": "all",
    "evaluation.baselines": ["zero_shot", "fixed", "nearest", "vote", "sbert"],
    "registry.method": "epr_plus",
    "registry.all_rows": True,
}
"""A user's dataset has these defaults under every profile."""

FEW_QUERIES = 100
"""`epr_plus` only fits a few weights to the LM's scores, so under `quick` this many scored queries are enough."""


def profile_values(profile: Profile, dataset: str, own: bool) -> dict[str, object]:
    return {**PROFILES[profile], **FOR_DATASET.get((profile, dataset), {}), **(FOR_OWN_DATA if own else {})}


FILE_NAME = "epr.toml"


class DatasetEntry(OwnFiles):
    """The keys of `[datasets.NAME]`. Any setting may stand beside them."""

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
    def load(cls, folder: Path = Path(), read_only: bool = False) -> Self:
        """Read a project. Unless it is `read_only`, its files are first upgraded to this release."""
        path = folder.resolve() / FILE_NAME
        try:
            return cls.parse(upgrade_project(path, None if read_only else Home.for_reading()), path.parent)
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

    def is_own(self, dataset: str) -> bool:
        """Tell a user's dataset from a built-in one."""
        return dataset not in BUILT_IN

    def files(self, dataset: str) -> list[Path]:
        return self.entries.get(dataset, DatasetEntry()).paths(self.folder)

    def dataset(self, name: str) -> Dataset:
        return BUILT_IN.get(name) or OwnDataset(name, self.entries[name], self.folder, connect_to_mlflow)

    def configured(self, dataset: str) -> dict[str, object]:
        """Return the settings that epr.toml sets for a dataset, by dotted key."""
        return {**self.values, **self.dataset_values.get(dataset, {})}

    def settings(
        self, dataset: str, overrides: Mapping[str, object] | None = None, methods: Sequence[str] = ()
    ) -> Settings:
        """Each layer beats the one before: the profile, epr.toml, its table for the dataset, the overrides.

        `methods` are those of the run. They decide how many queries are scored by default.
        """
        if dataset not in self.dataset_names:
            raise unknown("dataset", dataset, self.dataset_names, "Add one of your own with `epr add`.")
        chosen, own = {**self.configured(dataset), **(overrides or {})}, self.is_own(dataset)
        defaults = profile_values(build_settings(chosen).profile, dataset, own)
        settings = build_settings(defaults | chosen)
        names = methods or default_methods(settings)
        searched = [settings.registry.method if name == "vote" else name for name in names]
        recipes = {METHODS[name].recipe for name in searched if name in METHODS}
        scores_are_dear = own or settings.labels.feedback == "answer"
        if scores_are_dear and settings.profile == "quick" and "contrastive" not in recipes:
            return build_settings(defaults | {"labels.queries": FEW_QUERIES} | chosen)
        return settings


def connect_to_mlflow() -> AbstractContextManager[object]:
    """Open the MLflow whose traces `mlflow:EXPERIMENT` names: the one that the results go to."""
    return TrackingServer(Home.from_environment()).connected()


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
