"""Each job holds the assets that any dataset needs for it. A run skips those that its own dataset does not need."""

from collections.abc import Iterable
from typing import Any

import dagster as dg

from dagster_project.assets.options import asset_key
from epr_assets.config.project import Project
from epr_assets.methods.table import default_methods
from epr_assets.pipeline.request import steps_for, training_steps

COMPARE = "compare"
UP_TO_DATE = "up_to_date"


def compared_keys(project: Project) -> set[str]:
    """Give the steps of a plain `epr run`, for any of the datasets."""
    every = map(project.settings, project.dataset_names)
    return {key for settings in every for key in steps_for(settings, default_methods(settings))}


def build_jobs(project: Project, keys: Iterable[str]) -> list[Any]:
    training = (key for name in project.dataset_names for key in training_steps(project.settings(name)))
    return [
        dg.define_asset_job("train", _select(training), description="Train a retriever and register it."),
        dg.define_asset_job(
            COMPARE,
            _select([*compared_keys(project), "report"]),
            description="Train, compare with random and bm25, register and report, as `epr run` does.",
        ),
        dg.define_asset_job(
            "paper_tables",
            _select([*keys, "report"]) - dg.AssetSelection.groups("serving"),
            description="Run every method and analysis. Costly methods run if evaluation.costly_methods names them.",
        ),
    ]


def _select(keys: Iterable[str]) -> dg.AssetSelection:
    """The sensor `freshness` evaluates `up_to_date` after every run, so a job spares itself those events."""
    assets = [asset_key(key) for key in sorted(set(keys))]
    fresh = [dg.AssetCheckKey(key, UP_TO_DATE) for key in assets if key != asset_key("report")]
    return dg.AssetSelection.assets(*assets) - dg.AssetSelection.checks(*fresh)
