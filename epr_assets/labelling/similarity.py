"""BM25 and a sentence encoder measure similarity without training. They find candidates, and are the baselines."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from epr_assets.data.selection import TrainingData
from epr_assets.labelling.settings import MatchSettings
from epr_assets.lm.models import Models
from epr_assets.models.loading import own_prefix
from epr_assets.runtime.bm25 import BM25, all_weights_are_positive
from epr_assets.runtime.searcher import Scores
from epr_assets.service import Service
from epr_assets.settings import Settings

if TYPE_CHECKING:
    from epr_assets.training.encoders.sbert import SentenceEncoder


class Bm25Settings(Settings):
    section = "retrieval"

    lowercase: bool = True
    """BM25 ignores letter case."""
    positive_weights: bool = True
    """Every shared word raises a BM25 score. Plain Okapi BM25 ranks in reverse on a very small vocabulary."""

    def identity_over(self, documents: Sequence[str]) -> dict[str, object]:
        """`positive_weights` counts only for the few pools whose scores it changes."""
        identity = self.identity()
        if not self.positive_weights or all_weights_are_positive(documents, self.lowercase):
            del identity["retrieval.positive_weights"]
        return identity


class SentenceSettings(Settings):
    section = "retrieval"

    sbert_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The sentence encoder of the `sbert` method and of `sbert` candidates."""
    sbert_prefix: str | None = None
    """Text that this encoder reads before every input, such as e5's `query: `. Unset: the model's own, if any."""


@dataclass(frozen=True)
class SentenceModel(Service):
    settings: SentenceSettings
    models: Models

    def identity(self) -> dict[str, object]:
        name, prefix = self.settings.sbert_model, self.settings.sbert_prefix
        pinned = self.models.pinned(name)
        prefix = own_prefix(name, pinned["revision"]) if prefix is None else prefix
        return {"retrieval.sbert_model": pinned} | ({"retrieval.sbert_prefix": prefix} if prefix else {})

    def load(self, device: str) -> "SentenceEncoder":
        return load_sentence_encoder(self.identity(), device)


def load_sentence_encoder(identity: Mapping[str, Any], device: str) -> "SentenceEncoder":
    from epr_assets.training.encoders.sbert import SentenceEncoder

    pinned = identity["retrieval.sbert_model"]
    return SentenceEncoder(pinned["model"], pinned["revision"], device, identity.get("retrieval.sbert_prefix", ""))


@dataclass(frozen=True)
class CandidateBm25(Service):
    """This scores the pool by BM25 for training queries, which are named by their positions."""

    data: TrainingData
    match: MatchSettings
    settings: Bm25Settings

    def identity(self) -> dict[str, object]:
        return self.settings.identity_over(self.texts([])[0])

    def texts(self, queries: Sequence[int]) -> tuple[list[str], list[str]]:
        """Give the texts that are matched: those of the pool, and those of the queries."""
        examples = self.data.pool + self.data.holdout
        texts = [example.output if self.match.query == "output" else example.pair_text for example in examples]
        return texts[: len(self.data.pool)], [texts[query] for query in queries]

    def similarities(self, queries: Sequence[int]) -> Iterable[Scores]:
        documents, asked = self.texts(queries)
        return BM25(documents, self.settings.lowercase, self.settings.positive_weights).scores(asked)


@dataclass(frozen=True)
class CandidateRetriever(Service):
    """This is whichever of the two `labels.retriever` names."""

    match: MatchSettings
    bm25: CandidateBm25
    sbert: SentenceModel

    def identity(self) -> dict[str, object]:
        return self.match.identity() | (self.bm25 if self.match.retriever == "bm25" else self.sbert).identity()

    def similarities(self, queries: Sequence[int], device: str) -> Iterable[Scores]:
        if self.match.retriever == "bm25":
            return self.bm25.similarities(queries)
        return self.sbert.load(device).similarities(*self.bm25.texts(queries))
