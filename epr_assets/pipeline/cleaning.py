"""`epr clean` removes what no current setting, report or registered model needs."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from epr_assets import files
from epr_assets.config.project import Project
from epr_assets.errors import EprError
from epr_assets.home import Home, is_locked, locked
from epr_assets.pipeline.pipeline import Pipeline, Resources
from epr_assets.pipeline.request import SERVING
from epr_assets.report.contents import shown_artifacts
from epr_assets.store import Artifact, Store

_ROW_HASHES = ("pool", "holdout", "evaluation_set", "set_aside", "training_file")


@dataclass(frozen=True)
class Removal:
    """One line of the list that the user confirms, with the action that carries it out."""

    what: str
    run: Callable[[], object]
    size: int = 0

    @classmethod
    def of_path(cls, path: Path, home: Home) -> Self:
        size = sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
        return cls(path.relative_to(home.root).as_posix(), partial(files.remove, path), size)


@contextmanager
def without_runs(home: Home) -> Iterator[None]:
    """Refuse while a run is under way, and keep new ones from starting."""
    with locked(home.lock("start"), "a run to start"):
        if any(is_locked(path) for path in home.locks.glob("*.lock") if path != home.lock("start")):
            raise EprError("A run is under way, and may need what would be removed. Clean once it has ended.")
        yield


def find_unneeded(project: Project, home: Home, reports: bool, lm_cache: bool) -> set[Path]:
    """List the unneeded artifacts, checkpoints and drafts. A registered model has its own copy of all that it needs."""
    store = Store(home.artifacts)
    kept = {fingerprint for dataset in project.dataset_names for fingerprint in _current(project, dataset, home)}
    kept |= {found.manifest.fingerprint for key in SERVING for found in store.stored(key=key)}
    if not reports:
        kept |= {found.manifest.fingerprint for found in shown_artifacts(store)}
    if not lm_cache:
        kept |= {found.manifest.fingerprint for found in store.stored(key="lm_scores")}
    # A purge can tell that a result holds no removed row only while the examples behind it are stored.
    behind = {one for found in store.stored() if found.manifest.fingerprint in kept for one in row_hashes(found)}
    kept |= {found.manifest.fingerprint for found in stored_examples(store) if row_hashes(found) <= behind}
    unneeded = {folder for folder in store.folders() if folder.name not in kept}
    unneeded |= {path for path in home.checkpoints.glob("*") if path.stem not in kept}
    unneeded |= set(home.root.glob(f".{home.report.name}.*"))
    return unneeded | set(home.root.glob(f"{home.lm_cache.name}*") if lm_cache else ())


def stored_examples(store: Store, dataset: str = "*") -> list[Artifact]:
    """List the artifacts that hold rows as they were read. All others are made from these."""
    return [*store.stored(dataset, "examples"), *store.stored(dataset, "evaluation_set")]


def row_hashes(artifact: Artifact) -> set[str]:
    """Return the hashes of the lists of rows that an artifact was made from."""
    read = artifact.manifest.upstream | artifact.manifest.reads
    return {read[name] for name in _ROW_HASHES if name in read}


def _current(project: Project, dataset: str, home: Home) -> set[str]:
    """Return today's fingerprints. If the dataset cannot be read just now, all that is stored counts as current."""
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
