"""`faiss_index` encodes the pool, with a trained encoder or with a sentence encoder as it comes.

Beside the index it keeps the encoder as that is served, so that evaluation runs what an application will run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from epr_assets import files
from epr_assets.home import locked
from epr_assets.labelling.similarity import SentenceModel, load_sentence_encoder
from epr_assets.methods.method import SearchRanker
from epr_assets.models.hardware import pick_device, pick_dtype, products_in
from epr_assets.runtime.example import Example
from epr_assets.runtime.onnx_encoder import is_onnx
from epr_assets.runtime.saved import ENCODERS
from epr_assets.runtime.searcher import Searcher
from epr_assets.steps.encoders import Encoders
from epr_assets.steps.examples import Examples
from epr_assets.steps.step import step
from epr_assets.store import Artifact, Summary
from epr_assets.training.encoders.on_torch import OnTorch, read_encoder
from epr_assets.training.settings import DeviceSettings, SectionSettings, TrainingSettings

if TYPE_CHECKING:
    from epr_assets.runtime.dense import Vectors
    from epr_assets.training.encoders.to_onnx import Exportable


class FaissIndex(Artifact):
    key = "{method}/faiss_index"

    def searcher(self, pool: Sequence[Example], load: Callable[[], "Exportable"]) -> Searcher:
        """Search with the encoder as it is served. An index in format 1 has none, and gains one from `load`."""
        from epr_assets.runtime.dense import DenseSearcher, read_index

        if not (served := self.path / ENCODERS).exists():
            with locked(served.with_suffix(".lock"), "another run to export the encoder"):
                if not served.exists():
                    with files.replacing(served) as draft:
                        OnTorch(load()).save(draft)
        return DenseSearcher(pool, read_encoder(served), read_index(self.path))


@step(FaissIndex, uses_models=True)
def trained_index(folder: Path, examples: Examples, encoders: Encoders, place: DeviceSettings) -> Summary:
    """The trained encoder turns each pool example into a vector, in an index that is searched by inner product."""
    return _write_index(folder, examples.pool, encoders.load(place.device))


@step(FaissIndex, uses_models=True)
def weighted_index(
    folder: Path,
    examples: Examples,
    encoders: Encoders,
    place: DeviceSettings,
    training: TrainingSettings,
    settings: SectionSettings,
) -> Summary:
    """Each pool input becomes a vector of its meaning, likely parts and words, with weights chosen on the holdout."""
    from epr_assets.training.encoders.dual_encoder import SharedEncoder
    from epr_assets.training.encoders.sections import join, split
    from epr_assets.training.holdout import choose_weights

    device, size = pick_device(place.device), len(examples.pool)
    model = SharedEncoder.load(encoders.path).to(device)
    model.weigh([1, 1, 1])
    with products_in(pick_dtype(training.dtype, device), device):
        sections = split(model.embed_pool(examples.all))
    pool, holdout = [section[:size] for section in sections], [section[size:] for section in sections]
    weights = choose_weights(examples.pool, pool, examples.holdout, holdout, settings)
    model.weigh(weights)
    written = _write_index(folder, examples.pool, model, join(pool, weights))
    return Summary(values=written.values | {"parts_weight": weights[1], "words_weight": weights[2]})


@step(FaissIndex, uses_models=True)
def pretrained_index(folder: Path, examples: Examples, model: SentenceModel, place: DeviceSettings) -> Summary:
    """A sentence encoder turns each pool input into a vector, in an index that is searched by cosine."""
    return _write_index(folder, examples.pool, model.load(place.device))


@dataclass(frozen=True)
class TrainedSearch(SearchRanker):
    index: FaissIndex
    encoders: Encoders

    def searcher(self, pool: Sequence[Example]) -> Searcher:
        return self.index.searcher(pool, lambda: self.encoders.load("cpu"))


@dataclass(frozen=True)
class PretrainedSearch(SearchRanker):
    """Queries are encoded by the model that the index's manifest names."""

    index: FaissIndex

    def searcher(self, pool: Sequence[Example]) -> Searcher:
        return self.index.searcher(pool, lambda: load_sentence_encoder(self.index.manifest.reads, "cpu"))


def _write_index(
    folder: Path, pool: Sequence[Example], encoder: "Exportable", vectors: "Vectors | None" = None
) -> Summary:
    from epr_assets.runtime.dense import DenseSearcher, read_index

    DenseSearcher.build(pool, OnTorch(encoder), vectors).save(folder)
    index = read_index(folder)
    runtime = "ONNX Runtime" if is_onnx(folder / ENCODERS) else "torch"
    return Summary(values={"vectors": int(index.ntotal), "dimensions": int(index.d), "served_by": runtime})
