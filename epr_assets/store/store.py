"""The store names each artifact's folder by its fingerprint, and writes it whole or not at all."""

import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from epr_assets import files
from epr_assets.store.artifact import MANIFEST, Artifact, Manifest, Summary

log = logging.getLogger(__name__)


class Store:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._whole: dict[Path, Artifact] = {}

    def path(self, dataset: str, key: str, fingerprint: str) -> Path:
        return self._root / dataset / key.replace("/", ".") / fingerprint

    def find(self, dataset: str, key: str, fingerprint: str) -> Artifact | None:
        """Give the artifact, unless it is absent or damaged."""
        path = self.path(dataset, key, fingerprint)
        if path not in self._whole and path.exists():
            artifact = _open(path)
            if artifact and artifact.is_whole():
                self._whole[path] = artifact
            else:
                log.warning("%s of %s is damaged and must be computed again (%s).", key, dataset, path)
        return self._whole.get(path)

    def stored(self, dataset: str = "*", key: str = "*") -> list[Artifact]:
        """List the artifacts that match the patterns, oldest first. Their files are not checked."""
        found = (_open(path) for path in self.folders(dataset, key) if not path.name.startswith("."))
        return sorted(filter(None, found), key=lambda artifact: artifact.manifest.created)

    def folders(self, dataset: str = "*", key: str = "*") -> Iterator[Path]:
        """List the folders that match the patterns, with the drafts that killed runs left behind."""
        return self._root.glob(f"{dataset}/{key.replace('/', '.')}/*")

    def write(self, manifest: Manifest, build: Callable[[Path], Summary]) -> Artifact:
        """The caller holds this artifact's lock, so any draft of it is that of a killed run."""
        path = self.path(manifest.dataset, manifest.key, manifest.fingerprint)
        for abandoned in path.parent.glob(f".{path.name}.*"):
            files.remove(abandoned)
        started = time.monotonic()
        with files.replacing(path) as draft:
            draft.mkdir()
            manifest.summary = build(draft)
            manifest.checksums = files.checksums(draft)
            manifest.seconds, manifest.created = round(time.monotonic() - started, 2), time.time()
            files.write_json(draft / MANIFEST, manifest.model_dump(mode="json", by_alias=True))
        self._whole[path] = Artifact(path, manifest)
        return self._whole[path]


def upstream_of(artifact: Artifact, key: str) -> Artifact | None:
    """Give an artifact directly upstream of another, unless it has been removed or damaged."""
    manifest, store = artifact.manifest, Store(artifact.path.parents[2])
    return store.find(manifest.dataset, key, manifest.needs[key]) if key in manifest.needs else None


def _open(path: Path) -> Artifact | None:
    try:
        return Artifact(path, Manifest.model_validate(files.read_json(path / MANIFEST)))
    except (OSError, ValueError):
        return None
