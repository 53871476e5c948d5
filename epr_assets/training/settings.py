"""These settings say what is trained, and for how long."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from epr_assets.models.hardware import Precision
from epr_assets.settings import Device, Settings, Size


class DeviceSettings(Settings):
    section = "training"

    device: Device = "auto"
    """Where encoders train and index: `auto`, `cpu`, `cuda` or `cuda:N`."""


class EncoderSettings(Settings):
    section = "training"

    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The model that both encoders start from: a Hub name or a folder."""
    prefix: str | None = None
    """Text that the encoders read before every text, such as e5's `query: `. Unset: the model's own, if any."""
    max_tokens: Annotated[int, Field(ge=8)] = 256
    """The encoders read no more of a text than this."""


class TrainingSettings(Settings):
    section = "training"

    batch_size: PositiveInt = 32
    """Queries in a batch. Each brings two more examples, such as a positive and a hard negative."""
    seed: NonNegativeInt = 0
    """Seeds the order of batches, the draws and dropout."""
    dtype: Precision = "auto"
    """Precision of the products in training, and in indexing for `epr_plus`. `auto` is bfloat16 where it is native."""


class ContrastiveSettings(Settings):
    section = "training"

    epochs: PositiveInt = 6
    """Passes over the labelled queries."""
    learning_rate: PositiveFloat = 1e-4
    """Adam's peak rate, reached after a tenth of the steps and then lowered linearly to zero."""


class RankingSettings(Settings):
    section = "training"

    plus_epochs: PositiveInt = 4
    """The epochs of `epr_plus`."""
    plus_queries: Size = 2000
    """Most pool examples that an epoch of `epr_plus` takes as queries. Each epoch draws its own."""
    plus_learning_rate: PositiveFloat = 5e-4
    """The peak rate of `epr_plus`."""


class SectionSettings(Settings):
    section = "retrieval"

    parts_weight: NonNegativeFloat | None = None
    """What the output's likely parts count for in `epr_plus`, beside 1 for meaning. Unset: chosen on the holdout."""
    words_weight: NonNegativeFloat | None = None
    """What the input's exact words count for in `epr_plus`, beside 1 for meaning. Unset: chosen on the holdout."""


@dataclass(frozen=True)
class Schedule:
    epochs: int
    learning_rate: float
    queries: int | None = None
    """Where this is given, an epoch is a draw of that many queries, in place of them all."""
