"""A searcher is the interface through which a retriever finds pool examples."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from epr_assets.serving.example import Example

Hits = list[tuple[int, float]]
"""Hits are pool positions with their scores, and the best comes first."""


class Searcher(ABC):
    """A searcher never changes once it is built, so threads can share one."""

    kind: str
    pool: Sequence[Example]

    @abstractmethod
    def search(self, queries: Sequence[Example], k: int) -> list[Hits]: ...

    def top(self, query: Example, k: int) -> list[Example]:
        """Return the k best examples for one query. Prompts use this because an encoder's rounding varies by batch."""
        return [self.pool[position] for position, _ in self.search([query], k)[0]]

    @abstractmethod
    def over(self, pool: Sequence[Example]) -> "Searcher":
        """Return a searcher that works in the same way over another pool."""

    @abstractmethod
    def save(self, folder: Path) -> dict[str, object]:
        """Write what cannot be rebuilt from the pool, and return the options that are saved with it."""
