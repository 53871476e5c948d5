"""`epr export` writes a retriever as a folder that pip installs."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from epr_assets import files
from epr_assets.errors import EprError
from epr_assets.runtime.retriever import Retriever
from epr_assets.tracking import carrying

_READ_NO_FILE = {"numpy": "numpy~=2.0", "regex": "regex>=2024.11"}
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

[tool.flit.module]
name = "{module}"
"""

_ENTRY = '''"""This is version {version} of the retriever of {dataset}: `{module}.load().prompt("an input")`."""

from pathlib import Path

from epr_assets.errors import EprError
{retriever_import}

__all__ = ["EprError", "Retriever", "load"]
__version__ = "{version}"


def load() -> Retriever:
    """Give a new retriever, which threads may share. It needs no network."""
    return Retriever.load(Path(__file__).with_name("retriever"))
'''


@dataclass(frozen=True)
class Export:
    dataset: str
    folder: Path

    @property
    def module(self) -> str:
        """A name that is EPR Assets' own, or that ends as no package's may, gains a word."""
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

    def write(self, retriever: Retriever) -> None:
        self.check_folder()
        names = {"dataset": self.dataset, "module": self.module, "version": retriever.version}
        with files.replacing(self.folder / "pyproject.toml") as project, files.replacing(self._package) as package:
            retriever.save(saved := package / "retriever")
            entry = _ENTRY.format(retriever_import=carrying.retriever_import(saved), **names)
            carrying.write_package(package, self.module, carrying.sources(entry))
            (package / "py.typed").touch()
            needed = json.dumps([_requirement(library) for library in carrying.libraries(saved)])
            filled = _PROJECT.format(distribution=re.sub("_+", "-", self.module), dependencies=needed, **names)
            project.write_text(_MARK.format(dataset=self.dataset) + filled, encoding="utf-8")

    @property
    def _package(self) -> Path:
        return self.folder / self.module


def _requirement(library: str) -> str:
    """An earlier release may not read the files, and the next major one may not run the code."""
    major, minor, *_ = carrying.installed_version(library).split(".")
    return _READ_NO_FILE.get(library) or f"{library}~={major}.{minor}{'.0' if major == '0' else ''}"
