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

log = logging.getLogger(__name__)

MANIFEST = "manifest.json"
SAMPLE_ROWS = 5

Values = dict[str, int | float | str]


class Summary(BaseModel):
    """An artifact's figures, for Dagster, MLflow and the report. `values` never quote a row; `tables` may."""

    values: Values = {}
    tables: dict[str, list[dict[str, Any]]] = {}
    curves: dict[str, list[float]] = {}


class Manifest(BaseModel):
    dataset: str
    key: str
    fingerprint: str
    reads: dict[str, Any]
    """The settings and resolved values that the step declared, as its fingerprint records them."""
    needs: dict[str, str]
    """The fingerprints of the artifacts directly upstream."""
    upstream: dict[str, Any] = {}
    """The `reads` of all upstream steps, so that an artifact still says how it was made once they are cleaned away."""
    summary: Summary = Field(default_factory=Summary, alias="facts")
    checksums: dict[str, str] = {}
    seconds: float = 0.0
    created: float = Field(default_factory=time.time)


@dataclass(frozen=True)
class Artifact:
    """Each kind of asset has a subclass, which reads its files. A step asks for an upstream asset by that class."""

    key: ClassVar[str]
    """The asset's key. `{method}` stands for the method of the step that asks."""
    table: ClassVar[str | None] = None
    """The Parquet file that holds the asset's rows, if it has one."""

    path: Path
    manifest: Manifest

    @property
    def summary(self) -> Summary:
        return self.manifest.summary

    @property
    def plots(self) -> list[Path]:
        return sorted(self.path.glob("*.png"))

    def rows(self) -> list[dict[str, Any]]:
        return files.read_rows(self.path / str(self.table))

    def is_whole(self) -> bool:
        return files.first_damaged(self.path, self.manifest.checksums) is None


def png_uri(plot: Path) -> str:
    """Return a plot as a data URI, for pages that cannot reach its file."""
    return f"data:image/png;base64,{base64.b64encode(plot.read_bytes()).decode()}"


class Store:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._whole: dict[Path, Artifact] = {}

    def path(self, dataset: str, key: str, fingerprint: str) -> Path:
        return self._root / dataset / key.replace("/", ".") / fingerprint

    def find(self, dataset: str, key: str, fingerprint: str) -> Artifact | None:
        """Return the artifact, unless it is absent or damaged."""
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
        """Build an artifact and store it. The caller holds its lock, so any draft of it is that of a killed run."""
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


def _open(path: Path) -> Artifact | None:
    try:
        return Artifact(path, Manifest.model_validate(files.read_json(path / MANIFEST)))
    except (OSError, ValueError):
        return None
