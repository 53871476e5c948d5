"""Each dataset has one model in MLflow's registry. MLflow alone says which versions there are, and which is served."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from epr_assets import files
from epr_assets.home import locked
from epr_assets.migrate import method_of_version
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import Packer
from epr_assets.runtime.saved import MANIFEST, is_whole, read_pool, write_retriever
from epr_assets.runtime.searcher import Searcher
from epr_assets.tracking.loading import downloaded, find_version, load_version, resolve, source_of
from epr_assets.tracking.model import save_model
from epr_assets.tracking.server import TrackingServer, unless_absent

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

CHAMPION = "champion"


def model_name(dataset: str) -> str:
    return f"epr-{dataset}"


def champion_uri(dataset: str) -> str:
    return f"models:/{model_name(dataset)}@{CHAMPION}"


def datasets_with_a_champion(server: TrackingServer) -> list[str]:
    if not server.exists:
        return []
    with server.connected() as client:
        models = client.search_registered_models(f"name LIKE '{model_name('%')}'", max_results=1000)
        served = [model.name for model in models if resolve(client, f"{model.name}@{CHAMPION}")]
    return sorted(name.removeprefix(model_name("")) for name in served)


@dataclass(frozen=True)
class Model:
    """What a version holds. It is judged by its searcher alone, and also serves the rows that were set aside."""

    method: str
    searcher: Searcher
    packer: Packer
    set_aside: Sequence[Example] = ()


class Registry:
    """A dataset's registered model: its versions, their tags, and the alias `champion`."""

    def __init__(self, server: TrackingServer, dataset: str) -> None:
        self._server, self.name = server, model_name(dataset)
        self._whole: dict[int, bool] = {}

    def uri(self, version: int) -> str:
        return f"models:/{self.name}/{version}"

    def versions(self) -> list[int]:
        return sorted(int(found.version) for found in self._search())

    def find(self, fingerprint: str) -> int | None:
        """Return the newest version that has this fingerprint and whose files are whole."""
        same = (int(found.version) for found in self._search(f" and tags.fingerprint = '{fingerprint}'"))
        return next(filter(self.is_whole, sorted(same, reverse=True)), None)

    def champion(self) -> int | None:
        if not self._server.exists:
            return None
        with self._server.connected() as client:
            found = resolve(client, f"{self.name}@{CHAMPION}")
        return int(found.version) if found else None

    def is_whole(self, version: int) -> bool:
        if version not in self._whole:
            with downloaded(self._server, source_of(self._server, self._get(version))) as folder:
                self._whole[version] = is_whole(folder)
        return self._whole[version]

    def rows(self, version: int) -> list[Example]:
        """Return all rows that a version serves, without loading its encoder."""
        contents = self.contents(source_of(self._server, self._get(version)))
        return contents[0] if contents else []

    def load(self, version: int) -> Model:
        found = find_version(self._server, self.uri(version))
        searcher, packer = load_version(self._server, found)
        size = len(searcher.pool) - int(found.tags.get("set_aside", 0))
        pool, set_aside = searcher.pool[:size], searcher.pool[size:]
        return Model(self.method(version), searcher.over(pool) if set_aside else searcher, packer, set_aside)

    def method(self, version: int) -> str:
        with self._server.connected() as client:
            found = resolve(client, f"{self.name}/{version}")
        return method_of_version(found.tags.get("method", ""), self.method) if found else ""

    def register(self, fingerprint: str, run_id: str, make: Callable[[], Model]) -> int:
        """Return the version that has this fingerprint, adding it if need be. A killed call is never doubled."""
        lock = locked(self._server.home.lock(f"registry.{self.name}"), f"another run to register {self.name}")
        with lock, self._server.connected(writing=True) as client:
            if not unless_absent(lambda: client.get_registered_model(self.name)):
                client.create_registered_model(self.name, None, "Chooses few-shot examples and writes the prompt.")
            if version := self.find(fingerprint):
                return version
            model = make()
            tags = {"fingerprint": fingerprint, "method": model.method, "set_aside": str(len(model.set_aside))}
            if model.packer.suggested_min_score is not None:
                tags["suggested_min_score"] = str(model.packer.suggested_min_score)
            model_id, source = _log_model(client, run_id, model)
            version = int(client.create_model_version(self.name, source, run_id, tags, model_id=model_id).version)
            self._whole[version] = True
            return version

    def promote(self, version: int) -> None:
        with self._server.connected() as client:
            client.set_registered_model_alias(self.name, CHAMPION, str(version))

    def sources(self) -> list[tuple[str, int | None]]:
        """List the URI of every logged model's files, with its version. MLflow keeps those of a deleted version too."""
        known = [(source_of(self._server, one), int(one.version)) for one in self._search()]
        logged = {path.as_uri() for path in self._server.artifacts.glob(f"{self.name}/models/*/artifacts")}
        if self._server.is_remote:
            with self._server.connected() as client:
                if experiment := client.get_experiment_by_name(self.name):
                    logged |= {one.artifact_location for one in client.search_logged_models([experiment.experiment_id])}
        return [*known, *((source, None) for source in sorted(logged - dict(known).keys()))]

    def contents(self, source: str) -> tuple[list[Example], dict[str, Any]] | None:
        """Return a logged model's rows and its template as JSON, or None if its files are damaged."""
        with downloaded(self._server, source) as folder:
            return (read_pool(folder), files.read_json(folder / MANIFEST)["template"]) if is_whole(folder) else None

    def delete(self, source: str, version: int | None) -> None:
        """Delete a logged model and its version. MLflow only hides what is deleted, so the files are removed first."""
        with self._server.connected() as client:
            from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

            get_artifact_repository(source, tracking_uri=self._server.uri).delete_artifacts()
            if version:
                client.delete_model_version(self.name, str(version))
            # Each logged model has a folder that is named by its id.
            unless_absent(lambda: client.delete_logged_model(source.split("/")[-2]))

    def tags(self, version: int | None = None) -> dict[str, str]:
        """Return the tags of a version, or those of the model as a whole."""
        with self._server.connected() as client:
            found = self._get(version) if version else unless_absent(lambda: client.get_registered_model(self.name))
        return dict(found.tags) if found else {}

    def tag(self, name: str, value: str, version: int | None = None) -> None:
        with self._server.connected() as client:
            if version:
                client.set_model_version_tag(self.name, str(version), name, value)
            else:
                client.set_registered_model_tag(self.name, name, value)

    def _search(self, condition: str = "") -> "list[ModelVersion]":
        if not self._server.exists:
            return []
        with self._server.connected() as client:
            return list(client.search_model_versions(f"name = '{self.name}'{condition}"))

    def _get(self, version: int) -> "ModelVersion":
        with self._server.connected() as client:
            return client.get_model_version(self.name, str(version))


def _log_model(client: "MlflowClient", run_id: str, model: Model) -> tuple[str, str]:
    from mlflow.entities import LoggedModelOutput

    searcher = model.searcher.over([*model.searcher.pool, *model.set_aside]) if model.set_aside else model.searcher
    with tempfile.TemporaryDirectory() as scratch:
        write_retriever(Path(scratch, "retriever"), searcher, model.packer)
        save_model(Path(scratch, "model"), Path(scratch, "retriever"))
        logged = client.create_logged_model(client.get_run(run_id).info.experiment_id, "retriever", run_id)
        client.log_model_artifacts(logged.model_id, str(Path(scratch, "model")))
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step=0)])
    return logged.model_id, logged.artifact_location
