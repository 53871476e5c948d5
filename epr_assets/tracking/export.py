"""Writes a retriever as a folder that pip installs, with the code that loads and serves it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from epr_assets import files
from epr_assets.errors import EprError
from epr_assets.runtime.retriever import Retriever
from epr_assets.tracking import carrying

_READ_NO_FILE = {"numpy": "numpy~=2.0", "regex": "regex>=2024.11"}
_SERVER = (
    "anyio>=4 click>=8.2 fastapi>=0.115 filelock>=3.18 httpx2>=2.12 prometheus-client>=0.21 pydantic>=2.11 "
    "starlette>=0.40 uvicorn>=0.34"
).split()
_MARK = "# `epr export {dataset}` wrote this file, and writes it again with the package beside it.\n"

_PROJECT = """[build-system]
requires = ["flit_core>=3.9"]
build-backend = "flit_core.buildapi"

[project]
name = "{distribution}"
version = "{version}"
description = "Chooses few-shot examples for {dataset}, and writes the prompt."
requires-python = ">=3.11"
classifiers = ["Private :: Do Not Upload"]
dependencies = {dependencies}
optional-dependencies.server = {server}

[tool.flit.module]
name = "{module}"
"""

_ENTRY = '''"""Version {version} of the retriever of {dataset}: `{module}.load().prompt("an input")`."""

from pathlib import Path

from epr_assets.errors import EprError
{retriever_import}

__all__ = ["EprError", "Retriever", "load"]
__version__ = "{version}"


def load(corrections: str | Path | None = None) -> Retriever:
    """Return a new retriever, which threads may share. It needs no network, and follows any file of `corrections`."""
    retriever = Retriever.load(Path(__file__).with_name("retriever"))
    if corrections:
        retriever.follow_corrections(Path(corrections).expanduser().absolute())
    return retriever
'''

_MAIN = '''"""`python -m {module} serve` serves the retriever as `epr serve` does."""

from pathlib import Path

from {module} import load

try:
    from epr_assets.server.app import export_command
except ModuleNotFoundError as error:
    raise SystemExit(f'Serving needs {{error.name}}. Install the extra: pip install "./FOLDER[server]"') from None

export_command("{dataset}", load, Path(__file__).with_name("server.json"))()
'''


@dataclass(frozen=True)
class Export:
    dataset: str
    folder: Path

    @property
    def module(self) -> str:
        """The name to import. One that is EPR Assets' own, or that ends as no package's may, gains a word."""
        name = f"epr_{self.dataset.replace('-', '_')}"
        return f"{name}_retriever" if name == "epr_assets" or name.endswith("_") else name

    @property
    def needs_torch(self) -> bool:
        return carrying.needs_torch(self._package / "retriever")

    def check_folder(self) -> None:
        """Accept a new or empty folder, or an earlier export of this dataset with whatever has been put beside it."""
        project, mark = self.folder / "pyproject.toml", _MARK.format(dataset=self.dataset)
        if not self.folder.exists() or (project.is_file() and mark.rstrip().encode() in project.read_bytes()):
            return
        if not self.folder.is_dir() or any(not entry.name.startswith(".") for entry in self.folder.iterdir()):
            raise EprError(
                f"{self.folder} holds something other than an export of {self.dataset}. Give a new or empty folder."
            )

    def write(self, retriever: Retriever, serving: Mapping[str, Mapping[str, object]] | None = None) -> None:
        """Write the package. `serving` holds the keywords of its server's `editor` and `upstream`."""
        self.check_folder()
        files.remove_drafts(self._package)
        names = {"dataset": self.dataset, "module": self.module, "version": retriever.version}
        with files.replacing(self.folder / "pyproject.toml") as project, files.replacing(self._package) as package:
            retriever.save(saved := package / "retriever")
            entry = _ENTRY.format(retriever_import=carrying.retriever_import(saved), **names)
            carrying.write_package(package, self.module, carrying.sources(entry, _MAIN.format(**names)))
            files.write_json(package / "server.json", serving or {"editor": {}, "upstream": {}})
            (package / "py.typed").touch()
            needed = json.dumps([_requirement(library) for library in carrying.libraries(saved)])
            distribution, server = re.sub("_+", "-", self.module), json.dumps(_SERVER)
            filled = _PROJECT.format(distribution=distribution, dependencies=needed, server=server, **names)
            project.write_text(_MARK.format(dataset=self.dataset) + filled, encoding="utf-8")

    @property
    def _package(self) -> Path:
        return self.folder / self.module


def _requirement(library: str) -> str:
    """An earlier release may not read the files, and the next major one may not run the code."""
    major, minor, *_ = carrying.installed_version(library).split(".")
    return _READ_NO_FILE.get(library) or f"{library}~={major}.{minor}{'.0' if major == '0' else ''}"
