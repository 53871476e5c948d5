"""`faiss_index` encodes the pool, with a trained encoder or with a sentence encoder as it comes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from epr_assets.labelling.similarity import SentenceModel, load_sentence_encoder
from epr_assets.methods.method import SearchRanker
from epr_assets.serving.example import Example
from epr_assets.serving.searcher import Searcher
from epr_assets.steps.encoders import Encoders
from epr_assets.steps.examples import Examples
from epr_assets.steps.step import step
from epr_assets.store.artifact import Artifact, Summary
from epr_assets.training.settings import DeviceSettings

if TYPE_CHECKING:
    from epr_assets.serving.dense import Embedder


class FaissIndex(Artifact):
    key = "{method}/faiss_index"

    def searcher(self, pool: Sequence[Example], encoder: "Embedder") -> Searcher:
        from epr_assets.serving.dense import DenseSearcher, read_index

        return DenseSearcher(pool, encoder, read_index(self.path))


@step(FaissIndex, uses_models=True)
def trained_index(folder: Path, examples: Examples, encoders: Encoders, place: DeviceSettings) -> Summary:
    """The trained encoder turns each pool example into a vector, in an index that is searched by inner product."""
    return _write_index(folder, examples.pool, encoders.load(place.device))


@step(FaissIndex, uses_models=True)
def pretrained_index(folder: Path, examples: Examples, model: SentenceModel, place: DeviceSettings) -> Summary:
    """A sentence encoder turns each pool input into a vector, in an index that is searched by cosine."""
    return _write_index(folder, examples.pool, model.load(place.device))


@dataclass(frozen=True)
class TrainedSearch(SearchRanker):
    index: FaissIndex
    encoders: Encoders
    place: DeviceSettings

    def searcher(self, pool: Sequence[Example]) -> Searcher:
        return self.index.searcher(pool, self.encoders.load(self.place.device))


@dataclass(frozen=True)
class PretrainedSearch(SearchRanker):
    """Queries are encoded by the model that the index's manifest names."""

    index: FaissIndex
    place: DeviceSettings

    def searcher(self, pool: Sequence[Example]) -> Searcher:
        return self.index.searcher(pool, load_sentence_encoder(self.index.manifest.reads, self.place.device))


def _write_index(folder: Path, pool: Sequence[Example], encoder: "Embedder") -> Summary:
    from epr_assets.serving.dense import DenseSearcher, read_index

    DenseSearcher.build(pool, encoder).save_index(folder)
    index = read_index(folder)
    return Summary(values={"vectors": int(index.ntotal), "dimensions": int(index.d)})
