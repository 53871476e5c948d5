"""Saves an encoder as ONNX where it can, and loads a retriever whose encoder had to stay on torch."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from epr_assets import files
from epr_assets.runtime.example import Example
from epr_assets.runtime.onnx_encoder import OnnxEncoder, is_onnx
from epr_assets.runtime.retriever import Retriever

if TYPE_CHECKING:
    from epr_assets.runtime.dense import Embedder
    from epr_assets.training.encoders.to_onnx import Exportable

log = logging.getLogger(__name__)


class OnTorch:
    """An embedder that runs on torch, and is saved as ONNX unless the export fails."""

    def __init__(self, encoder: "Exportable") -> None:
        self._encoder, self.kind = encoder, encoder.kind

    def embed_queries(self, queries: Sequence[Example]) -> NDArray[np.float32]:
        return self._encoder.embed_queries(queries)

    def embed_pool(self, examples: Sequence[Example]) -> NDArray[np.float32]:
        return self._encoder.embed_pool(examples)

    def save(self, folder: Path) -> None:
        from epr_assets.training.encoders.to_onnx import export

        try:
            export(self._encoder, folder)
        except (OSError, MemoryError, ImportError):
            raise
        except Exception as error:
            # torch, ONNX and ONNX Runtime share no error class.
            cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
            log.warning("This encoder stays on torch, so serving it needs torch. ONNX failed: %s", cause[:300])
            files.remove(folder)
            self._encoder.save(folder)


def read_encoder(folder: Path) -> "Embedder":
    """Read a saved encoder of any kind, whether it runs on ONNX Runtime or on torch."""
    if is_onnx(folder):
        return OnnxEncoder(folder)
    if (folder / "modules.json").exists():
        from epr_assets.training.encoders.sbert import SentenceEncoder

        return OnTorch(SentenceEncoder(str(folder)))
    from epr_assets.training.encoders.dual_encoder import load_trained

    return OnTorch(load_trained(folder))


class AnyRetriever(Retriever):
    """A retriever that can also load an encoder on torch, and imports torch only then."""

    @staticmethod
    def _read_encoder(folder: Path) -> "Embedder":
        return read_encoder(folder)
