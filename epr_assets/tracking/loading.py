"""Loads a retriever from an address such as `models:/epr-faq@champion`, and follows that alias as it moves."""

import logging
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from epr_assets.errors import EprError
from epr_assets.migrate import upgraded_retriever
from epr_assets.runtime.packing import Packer
from epr_assets.runtime.retriever import Retriever
from epr_assets.runtime.saved import is_whole, read_retriever
from epr_assets.runtime.searcher import Searcher
from epr_assets.tracking.model import RETRIEVER_PATH
from epr_assets.tracking.server import TrackingServer, unless_absent
from epr_assets.training.encoders.on_torch import read_encoder

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

log = logging.getLogger(__name__)

_RETRY_SECONDS = 60
_THREAD_NAME = "epr-follower"


def find_version(server: TrackingServer, uri: str) -> "ModelVersion":
    """Return the version that `models:/NAME@ALIAS`, `models:/NAME/VERSION` or `models:/NAME/latest` names now."""
    if server.exists:
        with server.connected() as client:
            if found := resolve(client, uri.removeprefix("models:/")):
                return found
    raise EprError(
        f"{uri} is not in the registry. Register it with `epr run`, or point EPR_HOME or MLFLOW_TRACKING_URI "
        "to where it is. The form is models:/epr-DATASET@champion."
    )


def load_version(server: TrackingServer, found: "ModelVersion") -> tuple[Searcher, Packer]:
    with downloaded(server, source_of(server, found)) as folder:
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


def source_of(server: TrackingServer, version: "ModelVersion") -> str:
    """Return the URI of a version's files."""
    with server.connected() as client:
        return server.located(client.get_model_version_download_uri(version.name, version.version))


@contextmanager
def downloaded(server: TrackingServer, source: str) -> Iterator[Path]:
    """Yield a copy of a logged model's retriever folder. The folder does not exist if the model's files are gone."""
    with server.connected(), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        from mlflow.artifacts import download_artifacts, list_artifacts

        # Listing comes first, since a download fails in the same way whether the files or the server are gone.
        if {"MLmodel", "data"} <= {Path(found.path).name for found in list_artifacts(source, tracking_uri=server.uri)}:
            download_artifacts(f"{source}/data", dst_path=scratch, tracking_uri=server.uri)
        with upgraded_retriever(Path(scratch, RETRIEVER_PATH)) as folder:
            yield folder


class Follower:
    """Keeps a retriever on the version that an alias names. Its thread ends once the retriever is dropped."""

    def __init__(
        self, server: TrackingServer, uri: str, loaded: "ModelVersion", swap: Callable[[Retriever], None]
    ) -> None:
        """`swap` is the retriever's method that takes on another's contents."""
        self._server, self._uri, self._loaded, self._swap = server, uri, loaded, weakref.WeakMethod(swap)
        self._moving = threading.Lock()
        self._failures: dict[tuple[int, int] | None, float] = {}
        """When each version last failed to load. None stands for a failure to look the address up."""

    def refresh(self, retry_seconds: float = 0) -> bool:
        """Load the alias's version if it is new, and say so. One that failed within `retry_seconds` is not retried."""
        with self._moving:
            wanted, moved = None, False
            try:
                found = find_version(self._server, self._uri)
                if (wanted := _identity(found)) != _identity(self._loaded):
                    if wanted in self._failures and time.monotonic() < self._failures[wanted] + retry_seconds:
                        return False
                    self._move_to(found)
                    moved = True
            # A version from a later release, or one too large for memory, may fail with any library's error.
            except Exception as error:
                if wanted not in self._failures:
                    log.warning("Keeping version %s of %s. %s", self._loaded.version, self._uri, error)
                self._failures[wanted] = time.monotonic()
                return False
            self._failures.clear()
            return moved

    def start(self, seconds: float) -> None:
        # During an outage, MLflow's HTTP client would log each of its retries.
        logging.getLogger("urllib3.connectionpool").addFilter(_is_from_another_thread)
        threading.Thread(target=self._follow, args=(seconds,), name=_THREAD_NAME, daemon=True).start()

    def _follow(self, seconds: float) -> None:
        time.sleep(seconds)
        while self._swap():
            self.refresh(_RETRY_SECONDS)
            time.sleep(seconds)

    def _move_to(self, found: "ModelVersion") -> None:
        new = Retriever(*load_version(self._server, found), int(found.version))
        # A version that loads but cannot search must fail here, and not in the application's next request.
        new.select("a first query")
        if swap := self._swap():
            swap(new)
        self._loaded = found
        log.info("Moved to version %s of %s.", found.version, self._uri)


def _identity(version: "ModelVersion") -> tuple[int, int]:
    """Identify a version by more than its number: a model that is deleted and registered again counts from 1 again."""
    return int(version.version), version.creation_timestamp


def _is_from_another_thread(record: logging.LogRecord) -> bool:
    return record.threadName != _THREAD_NAME
