"""Feedback scores a query's candidates. The paper's three trained methods differ in this alone."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

from epr_assets.data.outputs import output_overlap
from epr_assets.labelling.similarity import CandidateBm25
from epr_assets.runtime.example import Example
from epr_assets.service import Service
from epr_assets.training.labels import CandidateSet


class Feedback(Service, ABC):
    @abstractmethod
    def score(self, sets: list[CandidateSet], examples: Sequence[Example]) -> list[CandidateSet]:
        """Give the sets with new scores. Their positions refer to `examples`."""


@dataclass(frozen=True)
class LMFeedback(Feedback):
    """The LM's scores are costly and shared, so they are an asset of their own, and the sets come with them."""

    def score(self, sets: list[CandidateSet], examples: Sequence[Example]) -> list[CandidateSet]:
        return sets


@dataclass(frozen=True)
class Bm25Feedback(Feedback):
    bm25: CandidateBm25

    def score(self, sets: list[CandidateSet], examples: Sequence[Example]) -> list[CandidateSet]:
        rows = self.bm25.similarities([found.query for found in sets])
        return [replace(found, scores=row[found.candidates].tolist()) for found, row in zip(sets, rows, strict=True)]


@dataclass(frozen=True)
class OverlapFeedback(Feedback):
    def score(self, sets: list[CandidateSet], examples: Sequence[Example]) -> list[CandidateSet]:
        outputs = [example.output for example in examples]
        return [
            replace(found, scores=[output_overlap(outputs[found.query], outputs[at]) for at in found.candidates])
            for found in sets
        ]
