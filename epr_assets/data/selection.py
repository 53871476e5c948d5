"""The examples that one set of settings selects from a dataset."""

from functools import cached_property
from pathlib import Path

from epr_assets.config.project import Project
from epr_assets.config.settings import Settings
from epr_assets.data.dataset import Rows
from epr_assets.data.datasets import BUILT_IN
from epr_assets.data.own import OwnDataset
from epr_assets.data.splits import cut_pool, sample
from epr_assets.errors import EprError
from epr_assets.serving.example import Example, number_repeats


class Selection:
    """Sources are read at first need and once, so that all steps of a run see the same examples."""

    def __init__(self, project: Project, name: str, settings: Settings, downloads: Path) -> None:
        self._dataset = BUILT_IN.get(name) or OwnDataset(name, project.entries[name], project.folder)
        self._settings, self._downloads = settings, downloads
        self.numbered_steps = self._dataset.numbered_steps
        usual = self._dataset.test_metric if settings.evaluation.split == "test" else self._dataset.dev_metric
        self.metric_name = settings.evaluation.metric or usual

    @cached_property
    def train_rows(self) -> Rows:
        return self._dataset.read("train", self._settings.data, self._downloads)

    @property
    def pool(self) -> list[Example]:
        return self._pool_and_holdout[0]

    @property
    def holdout(self) -> list[Example]:
        return self._pool_and_holdout[1]

    @cached_property
    def training(self) -> list[Example]:
        """The pool and then the holdout: what the positions in candidate sets and labels refer to."""
        return self.pool + self.holdout

    @cached_property
    def evaluation_rows(self) -> Rows:
        split = self._settings.evaluation.split
        if split != "holdout":
            return self._dataset.read(split, self._settings.data, self._downloads)
        if not self.holdout:
            raise EprError("There is no holdout to evaluate on. Raise holdout.size, or use evaluation.split=dev.")
        return Rows(self.holdout, f"{len(self.holdout):,} rows held out of {self.train_rows.origin}")

    @cached_property
    def evaluation_set(self) -> list[Example]:
        return sample(number_repeats(self.evaluation_rows.examples), self._settings.evaluation.size, "evaluation")

    @cached_property
    def _pool_and_holdout(self) -> tuple[list[Example], list[Example]]:
        data = self._settings.data
        return cut_pool(self.train_rows.examples, data.pool_size, self._settings.holdout.size, data.merge_repeats)
