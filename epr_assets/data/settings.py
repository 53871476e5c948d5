"""These settings choose which of a dataset's rows are used, and for what."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from epr_assets.settings import Settings, Size


class DataSettings(Settings):
    section = "data"

    pool_size: Size = 2000
    """Examples to retrieve from. For your own datasets the default is `all`."""
    merge_repeats: bool = True
    """Keep identical examples once in the pool, and evaluate an input once if it has more than three rows."""
    demo_rows: PositiveInt = 600
    """Training rows that the `demo` generator makes."""


class HoldoutSettings(Settings):
    section = "holdout"

    size: NonNegativeInt = 200
    """Training examples set aside for tuning and promotion; never more than a tenth of them."""


class SampleSettings(Settings):
    section = "evaluation"

    split: Literal["dev", "test", "holdout"] = "dev"
    """What is answered. Tune on `holdout`; report `dev` or `test`."""
    size: Size = 200
    """Examples answered by each method."""
