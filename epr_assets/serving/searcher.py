"""What a retriever asks of an index."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from epr_assets.serving.example import Example

Hits = list[tuple[int, float]]
"""Pool positions with their scores, best first."""


class Searcher(ABC):
    """Never changed once built, so threads can share one."""

    kind: str
    pool: Sequence[Example]

    @abstractmethod
    def search(self, queries: Sequence[Example], k: int) -> list[Hits]: ...

    def top(self, query: Example, k: int) -> list[Example]:
        """Prompts search one query at a time, because an encoder's rounding varies with its batch."""
        return [self.pool[position] for position, _ in self.search([query], k)[0]]

    @abstractmethod
    def over(self, pool: Sequence[Example]) -> "Searcher":
        """The same way of searching, over another pool."""

    @abstractmethod
    def save(self, folder: Path) -> dict[str, object]:
        """Write what cannot be rebuilt from the pool, and return the options that are saved with it."""
