"""The retriever that applications import also loads from MLflow's registry."""

import os
from typing import Self

from epr_assets.serving.retriever import Retriever


class PromptRetriever(Retriever):
    """This chooses few-shot examples for an input and writes the prompt. Get one from `load`; threads may share it."""

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Self:
        """Read a folder that `save` wrote, or a version in the registry, such as `models:/epr-mtop@champion`."""
        if not os.fspath(source).startswith("models:/"):
            return super().load(source)
        from epr_assets.home import Home
        from epr_assets.tracking.loading import load_model
        from epr_assets.tracking.server import TrackingServer

        return cls(*load_model(TrackingServer(Home.from_environment()), os.fspath(source)))
