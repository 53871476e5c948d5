"""How long and how fast an encoder is trained."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    epochs: int
    learning_rate: float
    queries: int | None = None
    """If given, an epoch is a draw of that many queries, in place of them all."""
