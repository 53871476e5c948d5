"""EPR_HOME holds all state, and this is its layout."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def from_environment(cls) -> Self:
        return cls(Path(os.environ.get("EPR_HOME") or ".epr").expanduser().resolve())

    @property
    def artifacts(self) -> Path:
        return self.root / "artifacts"

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def lm_cache(self) -> Path:
        return self.root / "lm-cache.sqlite"

    @property
    def revisions(self) -> Path:
        return self.root / "revisions"

    @property
    def downloads(self) -> Path:
        return self.root / "downloads"

    @property
    def mlflow(self) -> Path:
        return self.root / "mlflow"

    @property
    def dagster(self) -> Path:
        return self.root / "dagster"

    @property
    def report(self) -> Path:
        return self.root / "report"

    @property
    def locks(self) -> Path:
        return self.root / "locks"

    def lock(self, name: str) -> Path:
        return self.locks / f"{name.replace('/', '.')}.lock"


@dataclass(frozen=True)
class ProjectFolder:
    """`epr.toml` is in this folder, and the paths that it names are relative to it."""

    path: Path
