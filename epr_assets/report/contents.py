"""Gathers every stored evaluation into the report's tables, so that only like is compared with like."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from epr_assets import hashing
from epr_assets.evaluation.statistics import in_percent
from epr_assets.methods.table import METHODS
from epr_assets.report.advice import is_usable
from epr_assets.report.conditions import (
    SHOTS,
    Conditions,
    common,
    conditions_of,
    conflicts,
    has_no_count,
    telling_apart,
)
from epr_assets.report.findings import Trade, causes_of, fault_warning, partner_of, trades, vote_beside
from epr_assets.report.results import BASELINE, Pairing, Result, pair, results_of, shots_order
from epr_assets.report.tables import data_row, test_columns
from epr_assets.store import Artifact, Store

SHOWN = ("evaluation", "copying", "copy_distance", "embedding_map", "side_by_side")
"""The assets of a method that the report shows."""


@dataclass(frozen=True)
class Champion:
    """The version that a dataset serves."""

    version: int
    method: str
    reason: str
    """Why promotion chose it."""
    conditions: Conditions | None
    """The data and settings that it was made from, if a run has evaluated the like."""
    warnings: Sequence[str] = ()

    def is_measured_by(self, result: Result) -> bool:
        if self.conditions is None or result.method != self.method:
            return False
        return not conflicts(result.conditions, self.conditions)


@dataclass(eq=False)
class Entry:
    """A row of a table: one result, with all that the report says about it."""

    result: Result
    variant: str = ""
    """The settings that tell it from the table's other rows of its method and count."""
    pairings: dict[str, Pairing] = field(default_factory=dict)
    """Its tests, by the rival method."""
    analyses: dict[str, Artifact] = field(default_factory=dict)
    """Its stored analyses and encoders, by asset name without the method."""
    lineage: list[Artifact] = field(default_factory=list)
    """The artifacts upstream that are still stored."""
    causes: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    served: Champion | None = None

    def by_pattern(self, in_pool: bool) -> str:
        """Write the accuracy on the examples whose gold pattern the pool has, or lacks."""
        result = self.result
        ids = [key for key, found in result.column("pattern_in_pool").items() if found == in_pool]
        scores, groups = [result.scores[key] for key in ids], [result.groups[key] for key in ids]
        return f"{in_percent(scores, groups)}, n = {len(ids):,}" if ids else ""


@dataclass
class Table:
    """Results that share their data, inference LM, metric, and the form and budget of their prompts."""

    entries: list[Entry]
    """By method, then by count of examples, then from the newest to the oldest."""
    variant: str = ""
    """The data and settings that tell it from the other tables with its title."""

    @property
    def results(self) -> list[Result]:
        return [entry.result for entry in self.entries]

    @property
    def fullest(self) -> Result:
        """The result that answered the most inputs, and so describes the table's data best."""
        return max(self.results, key=lambda result: result.row["n"])

    @property
    def newest(self) -> list[Result]:
        """The newest result of each method and count."""
        by_method_and_count = groupby(self.results, key=lambda result: (result.method, result.shots))
        return [next(same) for _, same in by_method_and_count]

    @property
    def title(self) -> str:
        return " · ".join(self.fullest.row[name] for name in ("dataset", "split", "lm"))

    def variant_of(self, entry: Entry) -> str:
        """List the data and settings that tell an entry from all results with its method and this title."""
        counts = {result.shots for result in self.results if not has_no_count(result.method)}
        count = f"{SHOTS}={entry.result.shots}" if len(counts) > 1 and not has_no_count(entry.result.method) else ""
        return ", ".join(filter(None, (self.variant, count, entry.variant)))

    def name_of(self, result: Result) -> str:
        """Tell a result from every other of its method and count in the table."""
        variant = next(entry.variant for entry in self.entries if entry.result is result)
        return f"{result.method} of {result.created:%Y-%m-%d %H:%M} UTC" + (variant and f" with {variant}")

    def trades(self) -> Iterator[tuple[Entry, Result, list[Trade]]]:
        """Yield each result of `vote`, the result that answers where the vote does not, and their trades."""
        for entry in self.entries:
            if (partner := partner_of(entry.result, self.results)) and (found := trades(entry.result, partner)):
                yield entry, partner, found

    def spreadsheet_rows(self) -> Iterator[dict[str, Any]]:
        for entry in self.entries:
            result, tests = entry.result, entry.pairings
            used = {name: self.name_of(test.rival) for name, test in tests.items() if test.rival}
            yield {
                **data_row(result, tests.get(BASELINE)),
                **test_columns(tests.get("epr"), "epr", "p_against_epr"),
                **{f"{name}_used": used.get(name) for name in (BASELINE, "epr")},
                **{name: result.about[name] for name in ("pool", "answered")},
                "inputs_too_long": list(entry.causes.values()).count("too_long"),
                "oracle": result.kind.oracle,
                "variant": self.variant_of(entry),
                "date": f"{result.created:%Y-%m-%dT%H:%M:%SZ}",
            }


def shown_artifacts(store: Store) -> list[Artifact]:
    """List the evaluations and then the analyses, each kind from its oldest to its newest."""
    return [found for name in SHOWN for found in store.stored(key=f"*/{name}")]


def collect(store: Store) -> list[Table]:
    """Return the tables, beginning with the one that has the latest result."""
    shown = [artifact for artifact in shown_artifacts(store) if artifact.is_whole()]
    tables = _tables([found for found in shown if _asset(found) == "evaluation"])
    analyses = [found for found in shown if _asset(found) != "evaluation"]
    index = {artifact.manifest.fingerprint: artifact for artifact in store.stored()}
    for table in tables:
        namesakes = [common(other.fullest.conditions) for other in tables if other.title == table.title]
        table.variant = telling_apart(common(table.fullest.conditions), namesakes)
        results = table.results
        for entry, result in zip(table.entries, results, strict=True):
            alike = [one.conditions for one in results if (one.method, one.shots) == (result.method, result.shots)]
            entry.variant = telling_apart(result.conditions, alike)
            rivals = [BASELINE]
            if result.method == "epr_plus" and any(one.method == "epr" for one in results):
                rivals.append("epr")
            entry.pairings = {name: pair(result, results, name) for name in rivals if name != result.method}
            entry.lineage = _lineage(result.artifact, index)
            entry.analyses = _analyses(entry, analyses)
            entry.causes = causes_of(result, vote_beside(result, results))
            entry.warnings = list(filter(None, [fault_warning(result)]))
    return tables


def _asset(artifact: Artifact) -> str:
    return artifact.manifest.key.rpartition("/")[2]


def _tables(evaluations: Sequence[Artifact]) -> list[Table]:
    """Group the results. One that a later evaluation merely repeats, as after adding an LM, is shown once."""
    grouped: dict[str, list[Result]] = {}
    for result in (result for evaluation in reversed(evaluations) for result in results_of(evaluation)):
        shared = hashing.fingerprint(result.row["dataset"], result.row["lm"], common(result.conditions))
        found = grouped.setdefault(shared, [])
        if not any((result.row, result.conditions) == (other.row, other.conditions) for other in found):
            found.append(result)
    place = {method: number for number, method in enumerate(METHODS)}

    def order(result: Result) -> tuple[int, str, float]:
        return place.get(result.method, len(place)), result.method, shots_order(result.shots)

    return [Table(list(map(Entry, sorted(found, key=order)))) for found in grouped.values()]


def mark_served(champion: Champion, tables: Sequence[Table], preferred: Collection[str]) -> None:
    """Mark one row that measures what the champion serves, and explain it if another row is clearly better.

    Of several such rows, that of a `preferred` evaluation is marked, or else the newest.
    """
    table_of = {entry: table for table in tables for entry in table.entries if champion.is_measured_by(entry.result)}
    if not table_of:
        return
    entry = min(table_of, key=lambda one: one.result.artifact.manifest.fingerprint not in preferred)
    entry.served = champion
    entry.warnings += champion.warnings
    result, results = entry.result, table_of[entry].results
    alike = (one for one in results if is_usable(one) and not conflicts(one.conditions, result.conditions))
    best = max(alike, key=lambda one: one.value, default=result)
    if (test := result.against(best)) and test.clearly_worse:
        remedy = f' To serve `{best.method}`, set `registry.method = "{best.method}"`.' if best.kind.servable else ""
        entry.warnings.append(
            f"The champion is clearly worse than `{best.method}` here ({test.figures}). Promotion judges only "
            f"`registry.method` and `{BASELINE}`, and on the holdout, not on these examples. {champion.reason}{remedy}"
        )


def _analyses(entry: Entry, analyses: Sequence[Artifact]) -> dict[str, Artifact]:
    """Find an entry's analyses. They are made for the first inference LM only."""
    evaluation = entry.result.artifact
    if entry.result.row != results_of(evaluation)[0].row:
        return {}
    found = {_asset(analysis): analysis for analysis in analyses if _belongs(analysis, entry)}
    return found | {_asset(one): one for one in entry.lineage if _asset(one) == "encoders"} if found else {}


def _belongs(artifact: Artifact, entry: Entry) -> bool:
    analysis, evaluation, own = artifact.manifest, entry.result.artifact.manifest, entry.result.conditions
    if (analysis.dataset, analysis.key.partition("/")[0]) != (evaluation.dataset, entry.result.method):
        return False
    if analysis.needs.get(evaluation.key, evaluation.fingerprint) != evaluation.fingerprint:
        return False
    conditions = conditions_of(analysis, entry.result.row["lm"])
    if f"{BASELINE}/evaluation" in analysis.needs:
        rival = entry.pairings[BASELINE].rival
        return not (rival and conflicts(conditions, rival.conditions))
    # A map is made from the index, whose link to the evaluation may have been cleaned away.
    return all(name in conditions for name in own if name.startswith("training.")) and conditions.items() <= own.items()


def _lineage(artifact: Artifact, index: Mapping[str, Artifact]) -> list[Artifact]:
    above = [index[fingerprint] for fingerprint in artifact.manifest.needs.values() if fingerprint in index]
    return [one for direct in above for one in (*_lineage(direct, index), direct)]
