"""Rows that have left the training file must leave the champion too."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

from pydantic import Field

from epr_assets import hashing
from epr_assets.data.selection import TrainingData
from epr_assets.errors import EprError
from epr_assets.runtime.example import Example
from epr_assets.service import Service
from epr_assets.settings import NO_EFFECT, Settings
from epr_assets.tracking.registry import Model


class RemovalSettings(Settings):
    section = "registry"

    max_removed: Annotated[float, Field(ge=0, le=1), NO_EFFECT] = 0.3
    """Promotion stops if more than this share of the champion's rows has left the file. 1 lets any loss pass."""


@dataclass(frozen=True)
class Removals(Service):
    data: TrainingData
    settings: RemovalSettings

    def identity(self) -> dict[str, object]:
        return {"training_file": hashing.fingerprint(sorted(example.id for example in self._in_file))}

    def kept(self, rows: Iterable[Example]) -> list[Example]:
        """Give those of the rows that are still in the file. A changed row counts as removed, and as new."""
        return [row for row in rows if replace(row, occurrence=0) in self._in_file]

    def pruned(self, champion: Model) -> tuple[Model | None, int]:
        """Give the champion without its removed rows, or None if its pool has no others, and how many those were."""
        pool, set_aside = self.kept(champion.searcher.pool), self.kept(champion.set_aside)
        before = len(champion.searcher.pool) + len(champion.set_aside)
        if not (removed := before - len(pool) - len(set_aside)):
            return champion, 0
        lost = removed - self._given_a_scope([*champion.searcher.pool, *champion.set_aside])
        if lost > self.settings.max_removed * before:
            raise EprError(
                f"{lost:,} of the champion's {before:,} rows ({lost / before:.0%}) are no longer in the training "
                "file, so the champion is left as it is. If the file was cut short, restore it. If the rows are meant "
                "to go, run once with --set registry.max_removed=1."
            )
        return replace(champion, searcher=champion.searcher.over(pool), set_aside=set_aside) if pool else None, removed

    def _given_a_scope(self, rows: Iterable[Example]) -> int:
        """Count the rows that had no scope and now have one. They must go, but are no sign of a file cut short."""
        moved = {replace(row, scope="") for row in self._in_file if row.scope} - self._in_file
        return sum(replace(row, occurrence=0) in moved for row in rows)

    @cached_property
    def _in_file(self) -> set[Example]:
        return set(self.data.whole_file)
