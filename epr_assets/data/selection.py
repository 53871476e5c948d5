"""These services select examples from a dataset.

Their identities come from the examples, not from files or settings, so a reordered file changes nothing. Each split is
read once, so that all steps of a run see the same examples.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from epr_assets import hashing
from epr_assets.data.dataset import Dataset, Rows, Split
from epr_assets.data.settings import DataSettings, HoldoutSettings, SampleSettings
from epr_assets.data.splits import cut_pool, sample_for_evaluation
from epr_assets.errors import EprError
from epr_assets.home import Home
from epr_assets.runtime.example import Example
from epr_assets.service import Service


def content_hash(examples: Iterable[Example]) -> str:
    return hashing.fingerprint([example.id for example in examples])


@dataclass(frozen=True)
class TrainingData(Service):
    """The training rows are split into the pool, which is retrieved from, and the holdout, which judges."""

    dataset: Dataset
    settings: DataSettings
    holdout_settings: HoldoutSettings
    home: Home

    def identity(self) -> dict[str, object]:
        return {"pool": content_hash(self.pool), "holdout": content_hash(self.holdout)}

    def read(self, split: Split) -> Rows:
        return self.dataset.read(split, self.settings, self.home.downloads)

    @cached_property
    def rows(self) -> Rows:
        return self.read("train")

    @cached_property
    def whole_file(self) -> list[Example]:
        """These are all rows of the training file, with any that were cut from it as dev."""
        return self.rows.examples + (self.read("dev").examples if self.dataset.dev_is_cut_from_train else [])

    @property
    def pool(self) -> list[Example]:
        return self._pool_and_holdout[0]

    @property
    def holdout(self) -> list[Example]:
        return self._pool_and_holdout[1]

    @cached_property
    def _pool_and_holdout(self) -> tuple[list[Example], list[Example]]:
        size, merge = self.settings.pool_size, self.settings.merge_repeats
        return cut_pool(self.rows.examples, size, self.holdout_settings.size, merge)


@dataclass(frozen=True)
class EvaluationData(Service):
    """The evaluation set is a sample of one split."""

    training: TrainingData
    settings: SampleSettings

    def identity(self) -> dict[str, object]:
        return {"evaluation_set": content_hash(self.examples), "evaluation.split": self.settings.split}

    @cached_property
    def rows(self) -> Rows:
        if self.settings.split != "holdout":
            return self.training.read(self.settings.split)
        if not (holdout := self.training.holdout):
            raise EprError("There is no holdout to evaluate on. Raise holdout.size, or use evaluation.split=dev.")
        return Rows(holdout, f"{len(holdout):,} rows held out of {self.training.rows.origin}")

    @cached_property
    def examples(self) -> list[Example]:
        return sample_for_evaluation(self.rows.examples, self.settings.size, self.training.settings.merge_repeats)
