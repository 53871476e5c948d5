"""The metric is the one that the settings name, or else the dataset's usual one."""

from dataclasses import dataclass
from functools import cached_property

from epr_assets.data.dataset import Dataset
from epr_assets.data.settings import SampleSettings
from epr_assets.evaluation.metrics import Metric, find_metric
from epr_assets.home import ProjectFolder
from epr_assets.service import Service
from epr_assets.settings import Settings


class MetricSettings(Settings):
    section = "evaluation"

    metric: str | None = None
    """`em`, `f1`, `json`, `nem`, `lf_em`, or your own as `file.py:function`. Unset: the dataset's usual one."""


@dataclass(frozen=True)
class ChosenMetric(Service):
    dataset: Dataset
    sample: SampleSettings
    settings: MetricSettings
    project: ProjectFolder

    def identity(self) -> dict[str, object]:
        return {"evaluation.metric": [self.metric.name, self.metric.source]}

    @cached_property
    def metric(self) -> Metric:
        usual = self.dataset.test_metric if self.sample.split == "test" else self.dataset.dev_metric
        return find_metric(self.settings.metric or usual, self.project.path, self.dataset.numbered_steps)
