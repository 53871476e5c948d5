"""Finding what no current setting, report or registered model needs."""

from contextlib import closing
from pathlib import Path

from epr_assets.config.project import Project
from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.pipeline.graph import open_pipeline
from epr_assets.report.contents import shown_artifacts
from epr_assets.store.store import Store

_RECORDS = ("registered_model", "promotion")


def find_unneeded(project: Project, home: Home, reports: bool, lm_cache: bool) -> list[Path]:
    """A registered model has its own copy of all it needs, in MLflow, which is never touched."""
    store = Store(home.artifacts)
    kept = _current(project, home, store)
    kept |= {found.manifest.fingerprint for key in _RECORDS for found in store.stored(key=key)}
    if not reports:
        kept |= {found.manifest.fingerprint for found in shown_artifacts(store)}
    if not lm_cache:
        kept |= {found.manifest.fingerprint for found in store.stored(key="lm_scores")}
    unneeded = [folder for folder in store.folders() if folder.name not in kept]
    unneeded += [path for path in home.checkpoints.glob("*") if path.stem not in kept]
    return sorted(unneeded + (list(home.root.glob(f"{home.lm_cache.name}*")) if lm_cache else []))


def _current(project: Project, home: Home, store: Store) -> set[str]:
    """Where a dataset cannot be read just now, all that is stored of it counts as current."""
    fingerprints = set()
    for dataset in project.dataset_names:
        with closing(open_pipeline(project, dataset, {}, home)) as run:
            stored = store.stored(dataset)
            used = {found.manifest.key for found in stored}
            for key in (key for key, step in run.steps.items() if used & {key, *step.needs}):
                try:
                    fingerprints.add(run.fingerprint(key))
                except EprError:
                    fingerprints |= {found.manifest.fingerprint for found in stored if found.manifest.key == key}
    return fingerprints
