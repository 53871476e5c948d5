"""An artifact is the stored result of one step: a folder of files, with a manifest that says how they were made."""

import base64
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, Field

from epr_assets import files
from epr_assets.rows import read_rows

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
