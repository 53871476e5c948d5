"""A dataset gives the rows of each of its splits."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from epr_assets.runtime.chat import Tool
from epr_assets.runtime.example import Example
from epr_assets.settings import DataSettings

Split = Literal["train", "dev", "test"]


@dataclass(frozen=True)
class Rows:
    examples: list[Example]
    """They stand in the order of their source."""
    origin: str
    """This tells a report's reader whether they are official, a stand-in, synthetic or the user's."""


class Dataset(ABC):
    dev_metric: str = "em"
    test_metric: str = "em"
    numbered_steps: bool = False
    """Outputs are steps joined by semicolons, which the LM sees numbered."""
    dev_is_cut_from_train: bool = False

    @property
    def instruction(self) -> str:
        """This opens every prompt, unless `prompt.instruction` is set."""
        return ""

    @property
    def tools(self) -> Sequence[Tool]:
        """These are the definitions of the tools that its outputs call."""
        return ()

    @abstractmethod
    def read(self, split: Split, settings: DataSettings, downloads: Path) -> Rows: ...
