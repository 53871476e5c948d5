"""A retriever is wrapped as an MLflow model, with this package's source, because no package index has that."""

import shutil
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from epr_assets.errors import EprError
from epr_assets.serving.retriever import Retriever

if TYPE_CHECKING:
    import pandas as pd

RETRIEVER_PATH = "data/retriever"

_COLUMNS = ("input", "context", "scope")
_ALWAYS_NEEDED = ("mlflow", "pandas", "pyarrow", "numpy", "tokenizers", "filelock", "tqdm")
_DENSE = ("torch", "transformers", "faiss-cpu")
_NEEDED_BY_KIND = {
    "bm25": ("rank-bm25", "scipy", "regex"),
    "dual_encoder": _DENSE,
    "shared_encoder": _DENSE,
    "sentence_encoder": (*_DENSE, "sentence-transformers"),
}


def save_model(folder: Path, retriever: Path, kind: str) -> None:
    """Wrap a saved retriever, whose folder must be called `retriever`."""
    from mlflow import pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema

    # A local build's suffix, as in 2.13.0+cpu, is on no public index.
    needed = [f"{name}=={version(name).partition('+')[0]}" for name in (*_ALWAYS_NEEDED, *_NEEDED_BY_KIND[kind])]
    inputs = Schema([ColSpec("string", name, required=name == "input") for name in _COLUMNS])
    with warnings.catch_warnings():
        # Given an example, MLflow would load the model's copy of this package into the running process.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        pyfunc.save_model(
            folder,
            loader_module=__name__,
            data_path=str(retriever),
            code_paths=[str(Path(__file__).parents[1])],
            pip_requirements=needed,
            signature=ModelSignature(inputs),
        )
    for compiled in list(folder.rglob("__pycache__")):
        shutil.rmtree(compiled)


class _Model:
    def __init__(self, retriever: Retriever) -> None:
        self._retriever = retriever

    def predict(self, rows: "pd.DataFrame") -> list[dict[str, object]]:
        from mlflow.exceptions import MlflowException

        optional = (rows[name].fillna("") if name in rows else [""] * len(rows) for name in _COLUMNS[1:])
        try:
            return [self._answer(*row) for row in zip(rows["input"], *optional, strict=True)]
        except EprError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error

    def _answer(self, text: str, context: str, scope: str) -> dict[str, object]:
        return {
            "prompt": self._retriever.prompt(text, context=context, scope=scope),
            "messages": self._retriever.messages(text, context=context, scope=scope),
            "stop": self._retriever.stop,
        }


def _load_pyfunc(path: str) -> _Model:
    """MLflow calls this by name."""
    return _Model(Retriever.load(path))
