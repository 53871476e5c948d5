"""MLflow says who the champion is, and whether today's version has been judged against it."""

from dataclasses import asdict, dataclass

from epr_assets.data.own import OwnDataset
from epr_assets.service import Service
from epr_assets.steps.registration import RegisteredModel
from epr_assets.steps.removals import Removals
from epr_assets.tracking.registry import Registry


@dataclass(frozen=True)
class Intent:
    """An experiment departs from epr.toml. A method is named if `registry.method` is set, and not left to default."""

    experiment: bool
    named: bool

    def identity(self) -> dict[str, object]:
        return asdict(self)


@dataclass(frozen=True)
class Champion(Service):
    registry: Registry
    removals: Removals
    intent: Intent

    def version(self) -> int | None:
        """A champion whose files are damaged cannot serve, and so counts as none."""
        version = self.registry.champion()
        return version if version and self.registry.is_whole(version) else None

    def removed_rows(self, version: int) -> int:
        """Count the rows that a version serves although they have left the user's file."""
        # A built-in dataset has no file to delete from, and an experiment may ask the demo for fewer rows.
        rows = self.registry.rows(version) if isinstance(self.removals.data.dataset, OwnDataset) else []
        return len(rows) - len(self.removals.kept(rows))

    def is_settled(self, terms: str, registered: RegisteredModel | None) -> bool:
        """Tell whether there is nothing to decide. After a decision, a rollback lasts until the terms change."""
        if not (version := self.version()):
            return False
        if self.intent.experiment:
            return not self.removed_rows(version)
        if judged := self.registry.tags().get("judged"):
            return judged == terms
        # Earlier releases recorded each decision on its version alone, and left removed rows in the champion.
        told = {number: self.registry.tags(number).get("promotion", "") for number in self.registry.versions()}
        decided = [number for number, text in told.items() if text.startswith("Version") and "epr.toml" not in text]
        return registered is not None and decided[-1:] == [registered.version] and not self.removed_rows(version)
