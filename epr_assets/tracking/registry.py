"""Retrievers in MLflow's model registry."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from epr_assets.errors import EprError
from epr_assets.locks import locked
from epr_assets.serving.packing import Packer
from epr_assets.serving.saved import read_retriever, write_retriever
from epr_assets.serving.searcher import Searcher
from epr_assets.tracking.model import RETRIEVER_PATH, save_model
from epr_assets.tracking.server import TrackingServer

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

CHAMPION = "champion"

T = TypeVar("T")


def model_name(dataset: str) -> str:
    return f"epr-{dataset}"


def unless_absent(get: Callable[[], T]) -> T | None:
    from mlflow.exceptions import MlflowException

    try:
        return get()
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


class Registry:
    def __init__(self, server: TrackingServer) -> None:
        self._server = server

    def register(
        self, name: str, fingerprint: str, run_id: str, make: Callable[[], tuple[Searcher, Packer]], method: str
    ) -> int:
        """The version that holds this fingerprint. Safe to repeat: a killed call is finished, never doubled."""
        lock = locked(self._server.home.lock(f"registry.{name}"), f"another run to register {name}")
        with lock, self._server.connected() as client:
            if not unless_absent(lambda: client.get_registered_model(name)):
                client.create_registered_model(name, description="Chooses few-shot examples and writes the prompt.")
            same = client.search_model_versions(f"name = '{name}' and tags.fingerprint = '{fingerprint}'")
            if same:
                version = int(same[0].version)
            else:
                tags = {"fingerprint": fingerprint, "method": method}
                model_id, source = self._log_model(client, run_id, *make())
                version = int(client.create_model_version(name, source, run_id, tags, model_id=model_id).version)
            if version == 1 and self.champion(name) is None:
                self.promote(name, version)
            return version

    def champion(self, name: str) -> int | None:
        with self._server.connected() as client:
            return _aliased(client, name, CHAMPION)

    def promote(self, name: str, version: int) -> None:
        with self._server.connected() as client:
            client.set_registered_model_alias(name, CHAMPION, str(version))

    def annotate(self, name: str, version: int, decision: str) -> None:
        with self._server.connected() as client:
            client.set_model_version_tag(name, str(version), "promotion", decision)

    def load(self, uri: str) -> tuple[Searcher, Packer]:
        """`models:/NAME@ALIAS`, `models:/NAME/VERSION` or `models:/NAME/latest`."""
        absent = EprError(
            f"{uri} is not in the registry. Register it with `epr run`, or point EPR_HOME or MLFLOW_TRACKING_URI "
            "to where it is. The form is models:/epr-DATASET@champion."
        )
        if not self._server.exists:
            raise absent
        with self._server.connected() as client, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            from mlflow.artifacts import download_artifacts

            if not (found := _resolve(client, uri.removeprefix("models:/"))):
                raise absent
            source = f"{client.get_model_version_download_uri(found.name, found.version)}/{RETRIEVER_PATH}"
            return read_retriever(Path(download_artifacts(source, dst_path=scratch, tracking_uri=self._server.uri)))

    def _log_model(self, client: "MlflowClient", run_id: str, searcher: Searcher, packer: Packer) -> tuple[str, str]:
        from mlflow.entities import LoggedModelOutput

        with tempfile.TemporaryDirectory() as scratch:
            write_retriever(Path(scratch, "retriever"), searcher, packer)
            save_model(Path(scratch, "model"), Path(scratch, "retriever"), searcher.kind)
            logged = client.create_logged_model(client.get_run(run_id).info.experiment_id, "retriever", run_id)
            client.log_model_artifacts(logged.model_id, str(Path(scratch, "model")))
        client.finalize_logged_model(logged.model_id, "READY")
        client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step=0)])
        return logged.model_id, logged.artifact_location


def _aliased(client: "MlflowClient", name: str, alias: str) -> int | None:
    model = unless_absent(lambda: client.get_registered_model(name))
    return int(model.aliases[alias]) if model and alias in model.aliases else None


def _resolve(client: "MlflowClient", reference: str) -> "ModelVersion | None":
    if "@" in reference:
        name, _, alias = reference.rpartition("@")
        version = str(_aliased(client, name, alias))
    else:
        name, _, version = reference.rpartition("/")
    if version == "latest":
        return max(client.search_model_versions(f"name = {name!r}"), key=lambda found: int(found.version), default=None)
    return unless_absent(lambda: client.get_model_version(name, version)) if name and version.isdigit() else None
