"""An export and an MLflow model carry the code that serves them, because no package index has it.

The copy takes the name of the package that holds it, so any number of them and EPR Assets can share a process.
"""

import ast
import re
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from epr_assets.runtime.onnx_encoder import is_onnx
from epr_assets.runtime.saved import ENCODERS

_ROOT = Path(__file__).parents[1]
_OUR_IMPORT = re.compile(r"^( *from )epr_assets\b", re.MULTILINE)


def needs_torch(retriever: Path) -> bool:
    return (retriever / ENCODERS).exists() and not is_onnx(retriever / ENCODERS)


def libraries(retriever: Path) -> list[str]:
    """Name the libraries that serving a saved retriever needs."""
    needed = ["numpy", "tokenizers", "regex"]
    if (retriever / ENCODERS).exists():
        needed += ["faiss-cpu", "onnxruntime"]
    if needs_torch(retriever):
        needed += ["torch", "transformers", "sentence-transformers", "onnx", "tqdm"]
    return needed


def installed_version(library: str) -> str:
    # A local build's suffix, as in 2.13.0+cpu, is on no public index.
    return version(library).partition("+")[0]


def retriever_import(retriever: Path) -> str:
    """Return the line of source that imports, as `Retriever`, the lightest class that loads a saved retriever."""
    if needs_torch(retriever):
        return "from epr_assets.training.encoders.on_torch import AnyRetriever as Retriever"
    return "from epr_assets.runtime.retriever import Retriever"


def sources(entry: str, main: str = "") -> dict[Path, str]:
    """Return a package's files: `entry` as `__init__.py`, any `main` as `__main__.py`, and all of ours they import."""
    found = {Path("__init__.py"): entry, Path("_runtime/__init__.py"): ""}
    found |= {Path("__main__.py"): main} if main else {}
    waiting = [entry, main]
    while waiting:
        for module in _imported(waiting.pop()):
            if (path := "_runtime" / module) not in found:
                found[path] = (_ROOT / module).read_text(encoding="utf-8")
                waiting.append(found[path])
    return found


def write_package(folder: Path, name: str, files: dict[Path, str]) -> None:
    for path, source in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(_OUR_IMPORT.sub(rf"\g<1>{name}._runtime", source), encoding="utf-8")


def _imported(source: str) -> Iterator[Path]:
    """List the files of ours that a source imports, also inside its functions, with those of their packages."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and (parts := str(node.module).split("."))[0] == "epr_assets":
            for name in node.names:
                whole = Path(*parts[1:], name.name)
                for step in [whole, *whole.parents[:-1]]:
                    either = (step.with_suffix(".py"), step / "__init__.py")
                    yield from (path for path in either if (_ROOT / path).is_file())
