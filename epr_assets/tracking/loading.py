"""An address such as `models:/epr-faq@champion` leads to a retriever in MLflow's registry."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from epr_assets.encoders.on_torch import read_encoder
from epr_assets.errors import EprError
from epr_assets.serving.packing import Packer
from epr_assets.serving.saved import is_whole, read_retriever
from epr_assets.serving.searcher import Searcher
from epr_assets.tracking.model import RETRIEVER_PATH
from epr_assets.tracking.server import TrackingServer, unless_absent

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion


def find_version(server: TrackingServer, uri: str) -> "ModelVersion":
    """Give the version that `models:/NAME@ALIAS`, `models:/NAME/VERSION` or `models:/NAME/latest` names now."""
    if server.exists:
        with server.connected() as client:
            if found := resolve(client, uri.removeprefix("models:/")):
                return found
    raise EprError(
        f"{uri} is not in the registry. Register it with `epr run`, or point EPR_HOME or MLFLOW_TRACKING_URI "
        "to where it is. The form is models:/epr-DATASET@champion."
    )


def load_version(server: TrackingServer, found: "ModelVersion") -> tuple[Searcher, Packer]:
    with downloaded(server, found) as folder:
        if not is_whole(folder):
            raise EprError(
                f"The files of models:/{found.name}/{found.version} are missing or damaged. "
                "`epr run` registers it again."
            )
        return read_retriever(folder, read_encoder)


def resolve(client: "MlflowClient", reference: str) -> "ModelVersion | None":
    if "@" in reference:
        name, _, alias = reference.rpartition("@")
        model = unless_absent(lambda: client.get_registered_model(name))
        version = str(model.aliases.get(alias)) if model else ""
    else:
        name, _, version = reference.rpartition("/")
    if version == "latest":
        return max(client.search_model_versions(f"name = {name!r}"), key=lambda found: int(found.version), default=None)
    return unless_absent(lambda: client.get_model_version(name, version)) if name and version.isdigit() else None


@contextmanager
def downloaded(server: TrackingServer, version: "ModelVersion") -> Iterator[Path]:
    """Give a copy of the version's retriever folder. It does not exist where the model's files are gone."""
    with server.connected() as client, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        from mlflow.artifacts import download_artifacts, list_artifacts

        source = client.get_model_version_download_uri(version.name, version.version)
        # Listing comes first, since a download fails in the same way whether the files or the server are gone.
        if {"MLmodel", "data"} <= {Path(found.path).name for found in list_artifacts(source, tracking_uri=server.uri)}:
            download_artifacts(f"{source}/data", dst_path=scratch, tracking_uri=server.uri)
        yield Path(scratch, RETRIEVER_PATH)
