"""Which of a dataset's assets are out of date, and why.

An asset is up to date if the store holds its result for today's files and epr.toml, and Dagster's latest
materialization shows that very result. Dagster's own status cannot tell, since it sees no edited file or setting.
"""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

import dagster as dg
from pydantic import BaseModel

from dagster_project.assets import REPORT, Graph, asset_key
from dagster_project.runner import OVERRIDDEN
from epr_assets import hashing
from epr_assets.config.project import Project
from epr_assets.errors import EprError
from epr_assets.methods.table import default_methods
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.plan import why_stale
from epr_assets.pipeline.request import steps_for, usual_methods
from epr_assets.report.write import report_is_current
from epr_assets.tracking.registry import Registry

_NAMING_FILES = ("evaluation.metric", "lm.scoring", "lm.inference", "training.encoder", "retrieval.sbert_model")


class Survey(BaseModel):
    """What reading a dataset found. It holds until the stamp changes, so a sensor keeps it in its cursor."""

    stamp: str = ""
    taken: float = 0.0
    plain: list[str] = []
    """The steps of a plain `epr run`."""
    fingerprints: dict[str, str] = {}
    reasons: dict[str, str] = {}
    """Why each asset that had no current result in the store would be computed."""

    def refresh(self, pipeline: Pipeline, keys: Iterable[str]) -> None:
        """Read the dataset again if its files or settings have changed, or if some of the keys are new."""
        keys, now = {"examples", "evaluation_set", *keys}, stamp_of(pipeline.project, pipeline.dataset)
        if now != self.stamp or not keys <= self.fingerprints.keys():
            self.stamp, self.taken = "", time.time()
            self.plain = steps_for(pipeline.settings, usual_methods(pipeline))
            self.fingerprints = {key: pipeline.fingerprint(key) for key in sorted(keys)}
            self.reasons = {key: why_stale(pipeline, key) for key in sorted(keys) if not pipeline.current(key)}
            self.stamp = now

    def why_stale(self, key: str, record: dg.EventLogRecord) -> str:
        """Return "" if the materialization shows today's result."""
        is_todays = (_materialization(record).tags or {}).get("dagster/data_version") == self.fingerprints[key]
        if is_todays and (record.timestamp > self.taken or key not in self.reasons):
            return ""
        return self.reasons.get(key, "it shows a run with other data or settings; today's result is stored")


def files_stamp(project: Project, dataset: str) -> str:
    """Hash what names a dataset's examples and corrections, and when those were saved. Parses none of them."""
    try:
        saved = project.dataset(dataset).stamp()
    except EprError as error:
        saved = str(error)
    return hashing.fingerprint(saved, repr(project.entries.get(dataset)))


def stamp_of(project: Project, dataset: str) -> str:
    """Hash all that a dataset's fingerprints follow from: its files, its settings, and a local metric or model."""
    settings = project.settings(dataset)
    values = [settings[key] for key in _NAMING_FILES]
    names = [name for value in values for name in (value if isinstance(value, list) else [value]) if name]
    paths = [project.folder / part for name in names for part in name.split(":") if part]
    saved = [file.stat().st_mtime_ns for path in paths for file in (path, *path.glob("*")) if file.is_file()]
    return hashing.fingerprint(files_stamp(project, dataset), settings.values, saved)


def statuses(pipeline: Pipeline, instance: dg.DagsterInstance, survey: Survey | None = None) -> dict[str, str]:
    """Map each asset that the dataset uses to why it is out of date, or to "".

    It uses those of a plain run, and any other that was last materialized for it with no overrides.
    """
    records = _latest(instance, pipeline.dataset, [*Graph.of(pipeline.project).offered, REPORT])
    plainly_made = [key for key, record in records.items() if OVERRIDDEN not in _materialization(record).metadata]
    others = [key for key in plainly_made if key != REPORT]
    possible = pipeline.lineage([*steps_for(pipeline.settings, default_methods(pipeline.settings)), *others])
    survey = survey or Survey()
    survey.refresh(pipeline, records.keys() & possible)
    keys = pipeline.lineage([*survey.plain, *others])
    found = {key: survey.why_stale(key, records[key]) if key in records else "never materialized" for key in keys}
    if REPORT not in records:
        return found | {REPORT: "never materialized"}
    results = [survey.fingerprints.get(key, "") for key in survey.plain if key.endswith("/evaluation")]
    is_current = REPORT in plainly_made and not any(found.values())
    is_current = is_current and report_is_current(pipeline.home, pipeline.dataset, results, served(pipeline.registry))
    return found | {REPORT: "" if is_current else "it does not show today's results and champion"}


def served(registry: Registry) -> int | None:
    """Return the champion's version, which a rollback changes with no run, or None if MLflow is away."""
    with suppress(EprError):
        return registry.champion()
    return None


def out_of_date(pipeline: Pipeline, instance: dg.DagsterInstance) -> dict[str, str]:
    return {key: why for key, why in statuses(pipeline, instance).items() if why}


def _latest(instance: dg.DagsterInstance, dataset: str, keys: Iterable[str]) -> Mapping[str, dg.EventLogRecord]:
    known = set(instance.get_asset_keys())
    filters = {key: dg.AssetRecordsFilter(asset_key(key), [dataset]) for key in keys if asset_key(key) in known}
    return {key: record for key in filters for record in instance.fetch_materializations(filters[key], 1).records}


def _materialization(record: dg.EventLogRecord) -> dg.AssetMaterialization:
    assert record.asset_materialization
    return record.asset_materialization
