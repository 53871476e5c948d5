"""`epr clean` removes what no current setting, report or registered model needs."""

from contextlib import closing
from pathlib import Path

from epr_assets.config.project import Project
from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.pipeline.pipeline import Pipeline, Resources
from epr_assets.pipeline.purging import row_hashes
from epr_assets.pipeline.request import SERVING
from epr_assets.report.contents import shown_artifacts
from epr_assets.store import Store


def find_unneeded(project: Project, home: Home, reports: bool, lm_cache: bool) -> list[Path]:
    """A registered model has its own copy of all it needs, in MLflow, which is not touched."""
    store = Store(home.artifacts)
    kept = {fingerprint for dataset in project.dataset_names for fingerprint in _current(project, dataset, home)}
    kept |= {found.manifest.fingerprint for key in SERVING for found in store.stored(key=key)}
    if not reports:
        kept |= {found.manifest.fingerprint for found in shown_artifacts(store)}
    if not lm_cache:
        kept |= {found.manifest.fingerprint for found in store.stored(key="lm_scores")}
    # A purge can tell that a result holds no removed row only while the examples behind it are stored.
    behind = {one for found in store.stored() if found.manifest.fingerprint in kept for one in row_hashes(found)}
    roots = (found for key in ("examples", "evaluation_set") for found in store.stored(key=key))
    kept |= {found.manifest.fingerprint for found in roots if row_hashes(found) <= behind}
    unneeded = [folder for folder in store.folders() if folder.name not in kept]
    unneeded += [path for path in home.checkpoints.glob("*") if path.stem not in kept]
    return sorted(unneeded + (list(home.root.glob(f"{home.lm_cache.name}*")) if lm_cache else []))


def _current(project: Project, dataset: str, home: Home) -> set[str]:
    """Where a dataset cannot be read just now, all that is stored of it counts as current."""
    fingerprints = set()
    with closing(Pipeline(project, dataset, Resources.at(home))) as pipeline:
        stored = pipeline.store.stored(dataset)
        used = {found.manifest.key for found in stored}
        for key in (key for key in pipeline.steps if used & {key, *pipeline.needs(key)}):
            try:
                fingerprints.add(pipeline.fingerprint(key))
            except EprError:
                fingerprints |= {found.manifest.fingerprint for found in stored if found.manifest.key == key}
    return fingerprints
