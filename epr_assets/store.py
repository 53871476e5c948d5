"""The store keeps each step's result, an artifact, in a folder that is named by the step's fingerprint.

An artifact is written whole or not at all, with a manifest that says how it was made.
"""

import base64
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, Field

from epr_assets import files
from epr_assets.files import read_rows

MANIFEST = "manifest.json"
SAMPLE_ROWS = 5

Values = dict[str, int | float | str]


class Summary(BaseModel):
    """This is what a person wants to know of an artifact. Dagster shows it, with the PNG files in the folder."""

    values: Values = {}
    tables: dict[str, list[dict[str, Any]]] = {}
    curves: dict[str, list[float]] = {}


class Manifest(BaseModel):
    dataset: str
    key: str
    fingerprint: str
    reads: dict[str, Any]
    """These are the identities of the settings and services that the step was handed."""
    needs: dict[str, str]
    """These are the fingerprints of the artifacts directly upstream."""
    upstream: dict[str, Any] = {}
    """This is what all upstream steps read, so that an artifact still says what it is once they are cleaned away."""
    summary: Summary = Field(default_factory=Summary, alias="facts")
    checksums: dict[str, str] = {}
    seconds: float = 0.0
    created: float = Field(default_factory=time.time)


@dataclass(frozen=True)
class Artifact:
    """Each kind of asset has a subclass, which reads its files. A step asks for an upstream asset by that class."""

    key: ClassVar[str]
    """This names the asset. `{method}` stands for the method of the step that asks."""
    table: ClassVar[str | None] = None
    """This names the Parquet file that holds the asset's rows, if it has one."""

    path: Path
    manifest: Manifest

    @property
    def summary(self) -> Summary:
        return self.manifest.summary

    @property
    def plots(self) -> list[Path]:
        return sorted(self.path.glob("*.png"))

    def rows(self) -> list[dict[str, Any]]:
        return read_rows(self.path / str(self.table))

    def is_whole(self) -> bool:
        return files.first_damaged(self.path, self.manifest.checksums) is None


def png_uri(plot: Path) -> str:
    """Give the plot itself as an address, for pages that cannot reach its file."""
    return f"data:image/png;base64,{base64.b64encode(plot.read_bytes()).decode()}"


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
        files.remove_drafts(path)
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
