"""Untrained methods that retrieve the examples with the most similar inputs."""

from abc import abstractmethod
from typing import TYPE_CHECKING

from epr_assets.methods.method import SearchMethod
from epr_assets.pipeline.pipeline import Pipeline
from epr_assets.pipeline.step import Step
from epr_assets.serving.searcher import Searcher
from epr_assets.steps.candidates import sentence_encoder, sentence_encoder_reads
from epr_assets.steps.index import index_step

if TYPE_CHECKING:
    from epr_assets.serving.dense import Embedder


class Bm25(SearchMethod):
    name = "bm25"
    description = "BM25 of the inputs"

    def searcher(self, run: Pipeline) -> Searcher:
        from epr_assets.serving.lexical import LexicalSearcher

        return LexicalSearcher(run.data.pool, run.settings.retrieval.lowercase)

    def reads(self, run: Pipeline) -> dict[str, object]:
        return run.settings.pick("retrieval.lowercase")


class IndexedMethod(SearchMethod):
    @abstractmethod
    def embedder(self, run: Pipeline) -> "Embedder": ...

    def searcher(self, run: Pipeline) -> Searcher:
        from epr_assets.serving.dense import DenseSearcher, read_index

        return DenseSearcher(run.data.pool, self.embedder(run), read_index(run.artifact(self.source).path))


class Sbert(IndexedMethod):
    name = "sbert"
    description = "the cosine of the inputs under a sentence encoder"

    def steps(self) -> list[Step]:
        return [index_step(self.name, "examples", self.embedder, sentence_encoder_reads)]

    def embedder(self, run: Pipeline) -> "Embedder":
        return sentence_encoder(run)
