"""The retriever that applications import also loads from MLflow's registry, and follows an alias there."""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Self

from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.migrate import upgraded_retriever
from epr_assets.runtime.corrections import corrections_path
from epr_assets.training.encoders.on_torch import AnyRetriever

if TYPE_CHECKING:
    from epr_assets.tracking.loading import Follower
    from epr_assets.tracking.server import TrackingServer

_NOTHING_TO_FOLLOW = "A folder or a copy has no alias to follow. Load the retriever from models:/epr-NAME@champion."


class PromptRetriever(AnyRetriever):
    """Chooses few-shot examples for an input and writes the prompt. Get one from `load`; threads may share it."""

    _follower: "Follower | None" = None

    @classmethod
    def load(cls, source: str | os.PathLike[str], *, follow: float | None = None) -> Self:
        """Read a folder that `save` wrote, or a version in the registry, such as `models:/epr-mtop@champion`.

        With `follow`, a thread calls `refresh` every so many seconds, for as long as the retriever is in use. A
        retriever that is loaded by an alias always serves the dataset's corrections as they are at each call.
        """
        if follow is not None and not (isinstance(follow, int | float) and 0 < follow < math.inf):
            raise EprError(f"follow is {follow!r}. Give the seconds between two looks at the registry, such as 30.")
        if not (uri := os.fspath(source)).startswith("models:/"):
            if follow:
                raise EprError(_NOTHING_TO_FOLLOW)
            with upgraded_retriever(Path(source).expanduser()) as folder:
                return super().load(folder)
        from epr_assets.tracking.loading import Follower, find_version, load_version
        from epr_assets.tracking.server import TrackingServer

        server = TrackingServer(Home.for_reading())
        found = find_version(server, uri)
        retriever = cls(*load_version(server, found), int(found.version))
        if "@" in uri:
            retriever.follow_corrections(_find_corrections(server, found.name.removeprefix("epr-")))
        retriever._follower = Follower(server, uri, found, retriever._move_to)
        if follow:
            retriever._follower.start(follow)
        return retriever

    def refresh(self) -> bool:
        """Move to the version that the alias names now, and tell whether that is another than before.

        Other threads may go on asking meanwhile, and what was added and removed stays so. If MLflow is away or that
        version will not load, the retriever stays as it is, and one warning is logged.
        """
        if not self._follower:
            raise EprError(_NOTHING_TO_FOLLOW)
        return self._follower.refresh()


def _find_corrections(server: "TrackingServer", dataset: str) -> Path:
    """The project in the working directory says where the file is. For any other, the last promotion has noted it."""
    from epr_assets.config.project import Project
    from epr_assets.data.own import OwnDataset
    from epr_assets.tracking.registry import Registry

    project = Project.load(read_only=True)
    if dataset in project.entries and isinstance(own := project.dataset(dataset), OwnDataset):
        return own.corrections_path
    return Path(Registry(server, dataset).tags().get("corrections") or corrections_path(dataset, project.folder))
