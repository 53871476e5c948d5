"""An alias moves when a version is promoted or rolled back, and a follower moves a loaded retriever with it."""

import logging
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from epr_assets.serving.retriever import Retriever
from epr_assets.tracking.loading import find_version, load_version
from epr_assets.tracking.server import TrackingServer

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

_RETRY_SECONDS = 60
_THREAD_NAME = "epr-follower"

log = logging.getLogger(__name__)


class Follower:
    """It holds its retriever weakly, so its thread ends when the application drops that retriever."""

    def __init__(
        self, server: TrackingServer, uri: str, loaded: "ModelVersion", swap: Callable[[Retriever], None]
    ) -> None:
        """`swap` is the retriever's method that takes on another's contents."""
        self._server, self._uri, self._loaded, self._swap = server, uri, loaded, weakref.WeakMethod(swap)
        self._moving = threading.Lock()
        self._failures: dict[tuple[int, int] | None, float] = {}
        """This says when each version last failed to load. None stands for a failure to look the address up."""

    def refresh(self, retry_seconds: float = 0) -> bool:
        """Tell whether it moved. A version that failed to load within `retry_seconds` is not fetched again."""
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
    """The number alone will not do: a model that is deleted and registered again counts from 1 again."""
    return int(version.version), version.creation_timestamp


def _is_from_another_thread(record: logging.LogRecord) -> bool:
    return record.threadName != _THREAD_NAME
