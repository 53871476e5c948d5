"""What the pipeline asks of a dataset."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from epr_assets.config.settings import Data
from epr_assets.serving.example import Example

Split = Literal["train", "dev", "test"]


@dataclass(frozen=True)
class Rows:
    examples: list[Example]
    """In the order of their source."""
    origin: str
    """What they are, for reports: official, a stand-in, synthetic or the user's."""


class Dataset(ABC):
    dev_metric: str = "em"
    test_metric: str = "em"
    numbered_steps: bool = False
    """Outputs are steps joined by semicolons, which the LM sees numbered."""

    @abstractmethod
    def read(self, split: Split, settings: Data, downloads: Path) -> Rows: ...
