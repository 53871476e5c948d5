"""What the pipeline asks of a dataset: the rows of each split, and each scope's instruction and tools."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from epr_assets.data.conversations import Setup
from epr_assets.runtime.example import Example
from epr_assets.settings import DataSettings

Split = Literal["train", "dev", "test"]


@dataclass(frozen=True)
class Rows:
    examples: list[Example]
    """In the order of their source."""
    origin: str
    """Tells a report's reader whether the rows are official, a stand-in, synthetic or the user's."""


class Dataset(ABC):
    numbered_steps: bool = False
    """Outputs are steps joined by semicolons, which the LM sees numbered."""
    dev_is_cut_from_train: bool = False

    @abstractmethod
    def read(self, split: Split, settings: DataSettings, downloads: Path) -> Rows: ...

    @property
    def setups(self) -> Mapping[str, Setup]:
        """The instruction and the tools of each scope. Those of "" go with a request that has no scope."""
        return {"": Setup()}

    @property
    def masked(self) -> bool:
        """Whether the examples' personal details are replaced by stand-ins."""
        return False

    def metric(self, split: str) -> str:
        """Return the name of the metric for a split, where `evaluation.metric` names none."""
        return "em"

    def stamp(self) -> str:
        """Return a text that changes whenever the dataset's sources do, without reading their rows."""
        return ""
