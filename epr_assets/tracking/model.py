"""Wraps a saved retriever as an MLflow model, which requires only the libraries that serve it."""

import tempfile
import warnings
from pathlib import Path

from epr_assets import hashing
from epr_assets.migrate import upgraded_retriever
from epr_assets.tracking import carrying
from epr_assets.tracking.predictor import COLUMNS, Predictor
from epr_assets.training.encoders.on_torch import AnyRetriever

RETRIEVER_PATH = "data/retriever"

_ENTRY = '''"""MLflow loads the model through this package."""

{retriever_import}
from epr_assets.tracking.predictor import Predictor


def _load_pyfunc(path: str) -> Predictor:
    return Predictor(Retriever.load(path))
'''


def save_model(folder: Path, retriever: Path) -> None:
    """Wrap a saved retriever, whose folder must be called `retriever`."""
    from mlflow import pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema
    from mlflow.types.schema import AnyType

    needed = ["mlflow-skinny", "pandas", *carrying.libraries(retriever)]
    # MLflow would refuse a column of integers that some records leave out.
    inputs = Schema([ColSpec(AnyType() if name == "k" else "string", name, name == "input") for name in COLUMNS])
    sources = carrying.sources(_ENTRY.format(retriever_import=carrying.retriever_import(retriever)))
    # Python imports a name once, so models whose code differs must not share one.
    package = f"epr_model_{hashing.fingerprint(sorted(sources.values()))}"
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        # Given an example, MLflow would load the model, and leave the caches of its code in the folder.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        carrying.write_package(Path(scratch, package), package, sources)
        pyfunc.save_model(
            folder,
            loader_module=package,
            data_path=str(retriever),
            code_paths=[str(Path(scratch, package))],
            pip_requirements=[f"{name}=={carrying.installed_version(name)}" for name in needed],
            signature=ModelSignature(inputs),
        )


def _load_pyfunc(path: str) -> Predictor:
    """Load a version that names this module as its loader, as MLflow does if `epr_assets` is already imported."""
    with upgraded_retriever(Path(path)) as folder:
        return Predictor(AnyRetriever.load(folder))
