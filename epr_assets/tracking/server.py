"""Connects to MLflow: the one at MLFLOW_TRACKING_URI, or else an embedded one, with SQLite in EPR_HOME."""

import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from epr_assets import files
from epr_assets.console import quiet_mlflow
from epr_assets.errors import EprError, explaining_storage_faults
from epr_assets.home import Home, locked

if TYPE_CHECKING:
    from mlflow import MlflowClient

DEFAULT_PORT = 5000
_PATIENCE_SECONDS = 10
_OPENS_ON_RUNS = {"mlflow.experimentKind": "custom_model_development"}
_IN_A_HOME = re.compile(r"^file://.*/mlflow/artifacts(?=/epr[-.])")
_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)

T = TypeVar("T")


class TrackingServer:
    def __init__(self, home: Home) -> None:
        self.home, self.artifacts = home, home.mlflow / "artifacts"
        self._database = home.mlflow / "mlflow.db"
        self.uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{self._database}"
        # Users set the variable to the embedded store for MLflow's own commands, so the path decides.
        scheme, _, path = self.uri.partition(":///")
        self._external = scheme != "sqlite" or Path(path).resolve() != self._database.resolve()
        self._is_databricks = self.uri.partition("://")[0] == "databricks"

    @property
    def is_remote(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def exists(self) -> bool:
        return self._external or self._database.exists()

    def link(self, path: str) -> str:
        """Return the address of a page of MLflow's UI."""
        if self._is_databricks:
            return f"{self._workspace[0]}/ml/{path}"
        if self.is_remote:
            return f"{_without_login(self.uri).rstrip('/')}/#/{path}"
        port = DEFAULT_PORT
        with suppress(FileNotFoundError, ValueError):
            port = files.read_json(self.home.mlflow / "ui.json")["port"]
        return f"http://127.0.0.1:{port}/#/{path}"

    def experiment_links(self) -> dict[str, str]:
        """Return the address of each dataset's runs. Without the query, MLflow opens on its pages for traces."""
        with self.connected() as client:
            found = client.search_experiments(filter_string=f"name LIKE '{(prefix := self.experiment_name('epr-'))}%'")
        page = "experiments/{}/runs?workflowType=machine_learning"
        return {one.name.removeprefix(prefix): self.link(page.format(one.experiment_id)) for one in found}

    def prepare_ui(self, port: int) -> None:
        """Create the database, and note the UI's port for the links of later runs."""
        with self.connected(writing=True):
            files.write_json(self.home.mlflow / "ui.json", {"port": port})

    @contextmanager
    def connected(self, writing: bool = False) -> Iterator["MlflowClient"]:
        """Yield a client, and turn MLflow's failures into an `EprError`. Say `writing` before logging any file."""
        quiet_mlflow()
        from mlflow.exceptions import MlflowException
        from sqlalchemy.exc import SQLAlchemyError

        try:
            with explaining_storage_faults("to MLflow"):
                client = self._client
                if writing and not self._external:
                    self._follow_move()
                yield client
        except (MlflowException, SQLAlchemyError, sqlite3.Error, ConnectionError, TimeoutError) as error:
            # Not chained: the cause may quote the address with its password.
            raise EprError(
                f"MLflow at {_without_login(self.uri)} failed: {_without_login(str(error))[:300]}\n"
                "Check that it is running and that MLFLOW_TRACKING_URI is right, then run again; finished work is kept."
            ) from None

    def located(self, uri: str) -> str:
        """Return where a logged file is now. MLflow records absolute paths, and a home can be moved or copied."""
        return uri if self._external else _IN_A_HOME.sub(lambda _: self.artifacts.as_uri(), uri)

    def experiment_name(self, name: str) -> str:
        """Databricks names an experiment by an absolute path. The user's own folder is the one that is private."""
        return f"/Users/{self._workspace[1]}/{name}" if self._is_databricks else name

    def experiment(self, client: "MlflowClient", name: str) -> str:
        """Return an experiment's id, after creating or restoring the experiment if need be."""
        with self._setting_up():
            if found := client.get_experiment_by_name(self.experiment_name(name)):
                if found.lifecycle_stage == "deleted":
                    client.restore_experiment(found.experiment_id)
                return str(found.experiment_id)
            # With a database, MLflow's default is a folder under whatever the working directory happens to be.
            location = None if self.is_remote or self._is_databricks else (self.artifacts / name).as_uri()
            return client.create_experiment(self.experiment_name(name), location, _OPENS_ON_RUNS)

    def _setting_up(self) -> AbstractContextManager[None]:
        return locked(self.home.lock("mlflow-setup"), "another run to set MLflow up")

    @cached_property
    def _workspace(self) -> tuple[str, str]:
        """The Databricks workspace's address and the user's name in it."""
        from databricks.sdk import WorkspaceClient

        workspace = WorkspaceClient(profile=self.uri.partition("://")[2] or None)
        return workspace.config.host, str(workspace.current_user.me().user_name)

    @cached_property
    def _client(self) -> "MlflowClient":
        from mlflow import MlflowClient

        if self.is_remote:
            self._require_a_reply()
        if self._external and not self._is_databricks:
            return MlflowClient(self.uri, self.uri)
        # Two first starts at once crash in MLflow's migrations, and a killed one leaves them half applied.
        if not self._database.exists():
            with self._setting_up():
                if not self._database.exists():
                    with files.replacing(self._database) as draft:
                        MlflowClient(f"sqlite:///{draft}").search_experiments()
        # Databricks' workspace registry has no aliases, so the registry stays embedded there too.
        return MlflowClient(self.uri, f"sqlite:///{self._database}")

    def _require_a_reply(self) -> None:
        """Give up early on a silent server. MLflow's client waits minutes, as a large upload needs."""
        import requests

        try:
            requests.get(f"{self.uri.rstrip('/')}/health", timeout=_PATIENCE_SECONDS)
        except requests.Timeout:
            raise TimeoutError(f"it gave no reply in {_PATIENCE_SECONDS} seconds.") from None
        except requests.RequestException:
            return

    def _follow_move(self) -> None:
        """Point the database at the files beside it, so that a copy of a home never writes to the original."""
        with closing(sqlite3.connect(self._database, timeout=60)) as connection, connection:
            connection.create_function("located", 1, lambda uri: uri and self.located(uri))
            old = connection.execute("SELECT 1 FROM experiments WHERE artifact_location <> located(artifact_location)")
            if old.fetchall():
                for table, column in _LOCATIONS:
                    connection.execute(f"UPDATE {table} SET {column} = located({column})")


def unless_absent(get: Callable[[], T]) -> T | None:
    """Call MLflow, and return None if what is asked for does not exist."""
    from mlflow.exceptions import MlflowException

    try:
        return get()
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def _without_login(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)
