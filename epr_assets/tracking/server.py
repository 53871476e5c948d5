"""The MLflow in use: the one at MLFLOW_TRACKING_URI, or else an embedded one, with SQLite in EPR_HOME."""

import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from epr_assets import files, hashing
from epr_assets.console import quiet_mlflow
from epr_assets.errors import EprError, explaining_storage_faults
from epr_assets.home import Home, locked

if TYPE_CHECKING:
    from mlflow import MlflowClient

DEFAULT_PORT = 5000
_PATIENCE_SECONDS = 10
_OPENS_ON_RUNS = ("mlflow.experimentKind", "custom_model_development")

T = TypeVar("T")


class TrackingServer:
    def __init__(self, home: Home) -> None:
        self.home = home
        self._database = home.mlflow / "mlflow.db"
        self.uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{self._database}"
        # MLflow's own commands need the variable to find the embedded store, which is then no other MLflow.
        scheme, _, path = self.uri.partition(":///")
        self._external = scheme != "sqlite" or Path(path).resolve() != self._database.resolve()

    @property
    def is_remote(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def exists(self) -> bool:
        return self._external or self._database.exists()

    @cached_property
    def id(self) -> str:
        """This changes when MLflow starts afresh or another is used, so that the model is registered there again."""
        if self._external:
            return hashing.fingerprint(_without_login(self.uri))
        marker = self.home.mlflow / "identity.json"
        with self._setting_up():
            with suppress(FileNotFoundError, ValueError):
                return str(files.read_json(marker)["id"])
            files.write_json(marker, {"id": (fresh := uuid.uuid4().hex[:16])})
            return fresh

    def link(self, path: str) -> str:
        """Give the address of a page of MLflow's UI."""
        if self.is_remote:
            return f"{_without_login(self.uri).rstrip('/')}/#/{path}"
        port = DEFAULT_PORT
        with suppress(FileNotFoundError, ValueError):
            port = files.read_json(self.home.mlflow / "ui.json")["port"]
        return f"http://127.0.0.1:{port}/#/{path}"

    def experiment_links(self) -> dict[str, str]:
        """Give the address of each dataset's runs. Without the query, a browser opens on MLflow's pages for traces."""
        with self.connected() as client:
            found = client.search_experiments(filter_string="name LIKE 'epr-%'")
        query = "workflowType=machine_learning"
        return {
            one.name.removeprefix("epr-"): self.link(f"experiments/{one.experiment_id}/runs?{query}") for one in found
        }

    def prepare_ui(self, port: int) -> None:
        """Create the database, and note the port for the links of all later runs."""
        with self.connected():
            files.write_json(self.home.mlflow / "ui.json", {"port": port})

    @contextmanager
    def connected(self) -> Iterator["MlflowClient"]:
        quiet_mlflow()
        from mlflow.exceptions import MlflowException
        from sqlalchemy.exc import SQLAlchemyError

        try:
            with explaining_storage_faults("to MLflow"):
                yield self._client
        except (MlflowException, SQLAlchemyError, ConnectionError, TimeoutError) as error:
            # Not chained: the cause may quote the address with its password.
            raise EprError(
                f"MLflow at {_without_login(self.uri)} failed: {_without_login(str(error))[:300]}\n"
                "Check that it is running and that MLFLOW_TRACKING_URI is right, then run again; finished work is kept."
            ) from None

    def experiment(self, client: "MlflowClient", name: str) -> str:
        with self._setting_up():
            if found := client.get_experiment_by_name(name):
                if found.lifecycle_stage == "deleted":
                    client.restore_experiment(found.experiment_id)
                if found.tags.get(_OPENS_ON_RUNS[0]) != _OPENS_ON_RUNS[1]:
                    client.set_experiment_tag(found.experiment_id, *_OPENS_ON_RUNS)
                return str(found.experiment_id)
            # MLflow's own default for a database is a folder under whatever the working directory happens to be.
            location = None if self.is_remote else (self.home.mlflow / "artifacts" / name).as_uri()
            return client.create_experiment(name, location, dict([_OPENS_ON_RUNS]))

    def _setting_up(self) -> AbstractContextManager[None]:
        return locked(self.home.lock("mlflow-setup"), "another run to set MLflow up")

    @cached_property
    def _client(self) -> "MlflowClient":
        from mlflow import MlflowClient

        if self.is_remote:
            self._require_a_reply()
        if self._external:
            return MlflowClient(self.uri, self.uri)
        # Two first starts at once crash in MLflow's migrations, and a killed one leaves them half applied.
        if not self._database.exists():
            with self._setting_up():
                if not self._database.exists():
                    with files.replacing(self._database) as draft:
                        MlflowClient(f"sqlite:///{draft}").search_experiments()
        follow_move(self._database, self.home.mlflow / "artifacts")
        return MlflowClient(self.uri, self.uri)

    def _require_a_reply(self) -> None:
        """MLflow's client waits minutes for each reply, as a large upload needs. It reports all other faults itself."""
        import requests

        try:
            requests.get(f"{self.uri.rstrip('/')}/health", timeout=_PATIENCE_SECONDS)
        except requests.Timeout:
            raise TimeoutError(f"it gave no reply in {_PATIENCE_SECONDS} seconds.") from None
        except requests.RequestException:
            return


def unless_absent(get: Callable[[], T]) -> T | None:
    from mlflow.exceptions import MlflowException

    try:
        return get()
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def _without_login(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


_PATHS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}


def follow_move(database: Path, artifacts: Path) -> None:
    """Point the database at the artifacts beside it. A copy of a project then never reads or writes the original's."""
    from sqlalchemy import NullPool, create_engine, text

    here = f"{artifacts.as_uri()}/"
    with create_engine(f"sqlite:///{database}", poolclass=NullPool).begin() as connection:
        ours = connection.execute(text("SELECT name, artifact_location FROM experiments WHERE name LIKE 'epr%'"))
        folders = {path.removesuffix(name) for name, path in ours if path.endswith(f"/mlflow/artifacts/{name}")}
        for old in folders - {here}:
            for table, columns in _PATHS.items():
                for column in columns:
                    update = f"UPDATE {table} SET {column} = replace({column}, :old, :new)"
                    connection.execute(text(update), {"old": old, "new": here})
