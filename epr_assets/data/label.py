"""A label says which pool examples help a query, and which do not. Labelling makes labels, and training reads them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Label:
    query: int
    positives: list[int]
    """The best comes first."""
    negatives: list[int]
    """The worst comes first."""
