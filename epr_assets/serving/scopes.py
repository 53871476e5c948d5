"""An input sees the examples of its own scope and those with none. An input with no scope sees only the latter."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from epr_assets.serving.example import Example


def sees(scope: str, example: Example) -> bool:
    return example.scope in ("", scope)


class Scopes:
    """This applies `sees` to a whole pool at once."""

    def __init__(self, pool: Sequence[Example]) -> None:
        self._numbers = {"": 0}
        numbers = (self._numbers.setdefault(example.scope, len(self._numbers)) for example in pool)
        self._owners = np.fromiter(numbers, np.int32, len(pool))

    def visible(self, scope: str) -> NDArray[np.bool_]:
        """Tell for each pool example whether an input of this scope sees it."""
        mask: NDArray[np.bool_] = (self._owners == 0) | (self._owners == self._numbers.get(scope, 0))
        return mask
