"""The report is made of groups, which it shows as tables, and of their entries, which are the tables' rows."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from epr_assets.evaluation.statistics import Comparison
from epr_assets.methods.table import METHODS
from epr_assets.report.advice import Advice, advise
from epr_assets.report.conditions import SHOTS, Conditions, conditions_of, has_no_count
from epr_assets.report.patterns import Figure
from epr_assets.report.results import Result, Shots, is_sweep
from epr_assets.store import Artifact


def is_oracle(method: str) -> bool:
    """Tell whether a method sees the gold output. One that this release no longer has is judged by its name."""
    return METHODS[method].oracle if method in METHODS else method.endswith("_oracle")


@dataclass(frozen=True)
class Pairing:
    """This is the test of a result against another method, or the reason why there is none."""

    comparison: Comparison | None
    rival: "Entry | None" = None
    note: str = ""
    """This says why there is no test, or what a reader must know to understand it."""


@dataclass(eq=False)
class Entry:
    """This is one result, with all that the report says about it."""

    result: Result
    variant: str = ""
    """This lists the settings that tell it from the other entries of its method and count in its group."""
    pairings: dict[str, Pairing] = field(default_factory=dict)
    """These are its tests, by the name of the method that it is tested against."""
    analyses: dict[str, Artifact] = field(default_factory=dict)
    """These are its analyses and its encoders, as far as they are stored, by asset name without the method."""
    by_pattern: tuple[Figure | None, Figure | None] | None = None
    """These are its figures where the pool has the gold output's pattern and where not, if that pool is stored."""

    @property
    def row(self) -> dict[str, Any]:
        return self.result.row

    @property
    def method(self) -> str:
        return str(self.row["method"])

    @property
    def oracle(self) -> bool:
        return is_oracle(self.method)

    @property
    def description(self) -> str:
        return METHODS[self.method].description if self.method in METHODS else "a method of an earlier release"

    @cached_property
    def conditions(self) -> Conditions:
        return conditions_of(self.result.artifact.manifest, self.row["lm"])

    @property
    def created(self) -> datetime:
        return datetime.fromtimestamp(self.result.artifact.manifest.created, UTC)

    @property
    def date(self) -> str:
        return f"{self.created:%Y-%m-%d %H:%M}"

    @property
    def name(self) -> str:
        """This tells it from every other entry of its method and count in its group."""
        return f"{self.method} of {self.date} UTC" + (f" with {self.variant}" if self.variant else "")

    @cached_property
    def too_long(self) -> list[int]:
        """These are the positions of the inputs that did not fit this LM's prompt. The summary counts all LMs' ones."""
        if not self.result.artifact.summary.values.get("inputs_too_long"):
            return []
        return [position for position, verdict in enumerate(self.result.verdicts("prompt")) if not verdict["prompt"]]


@dataclass
class Group:
    """The entries of a group share their data, inference LM, metric, and the form and budget of their prompts."""

    entries: list[Entry]
    variant: str = ""
    """This lists the data and settings that tell it from the other groups with its title."""

    @property
    def fullest(self) -> Entry:
        """This entry answered the most inputs, so it describes the group's data best."""
        return max(self.entries, key=lambda entry: entry.row["n"])

    @property
    def created(self) -> datetime:
        return max(entry.created for entry in self.entries)

    @cached_property
    def newest(self) -> list[Result]:
        """This holds the newest result of each method and count."""
        newest: dict[tuple[str, Shots], Result] = {}
        for entry in self.entries:
            newest.setdefault((entry.method, entry.result.shots), entry.result)
        return list(newest.values())

    @cached_property
    def advice(self) -> Advice | None:
        return advise(self.newest)

    @property
    def advised_variant(self) -> str:
        """List the data and settings that tell the advised result from its namesakes."""
        chosen = (entry.variant for entry in self.entries if self.advice and entry.result is self.advice.chosen)
        return ", ".join(filter(None, (self.variant, *chosen)))

    @property
    def is_sweep(self) -> bool:
        return is_sweep(self.newest)

    @property
    def title(self) -> str:
        return " · ".join(self.fullest.row[name] for name in ("dataset", "split", "lm"))

    def variant_of(self, entry: Entry) -> str:
        """List the data and settings that tell an entry from all results with its method and this title."""
        counts = {one.result.shots for one in self.entries if not has_no_count(one.method)}
        count = f"{SHOTS}={entry.result.shots}" if len(counts) > 1 and not has_no_count(entry.method) else ""
        return ", ".join(filter(None, (self.variant, count, entry.variant)))
