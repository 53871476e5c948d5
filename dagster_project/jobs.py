"""The jobs."""

from collections.abc import Iterable
from typing import Any

import dagster as dg

from dagster_project.assets import asset_key, compared_keys, plain_pipelines
from epr_assets.config.project import Project

COMPARE = "compare"


def build_jobs(project: Project) -> list[Any]:
    training = (key for run in plain_pipelines(project) for key in run.lineage(["promotion"]))
    comparing = [*compared_keys(project), "report"]
    return [
        dg.define_asset_job("train", _select(training), description="Train a retriever and register it."),
        dg.define_asset_job(
            COMPARE, _select(comparing), description="Train, compare with random and bm25, and report."
        ),
        dg.define_asset_job(
            "paper_tables",
            dg.AssetSelection.all() - dg.AssetSelection.groups("serving"),
            description="Every method and analysis. Costly methods run if evaluation.costly_methods names them.",
        ),
    ]


def _select(keys: Iterable[str]) -> dg.AssetSelection:
    return dg.AssetSelection.assets(*map(asset_key, sorted(set(keys))))
