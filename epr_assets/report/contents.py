"""What the report shows: every stored evaluation, grouped so that only like is compared with like."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from epr_assets.evaluation.statistics import Comparison
from epr_assets.methods.table import METHODS
from epr_assets.report.results import BASELINE, Result, results_of
from epr_assets.steps.analyses import ANALYSES
from epr_assets.store.store import Artifact, Manifest, Store


@dataclass
class Entry:
    result: Result
    lineage: dict[str, Artifact]
    """What is still stored of its upstream, by asset name without the method."""
    against_baseline: Comparison | None = None
    variant: str = ""
    """The settings that tell it from other entries of its method in its group."""
    analyses: dict[str, Artifact] = field(default_factory=dict)

    @property
    def row(self) -> dict[str, Any]:
        return self.result.row

    @property
    def oracle(self) -> bool:
        return METHODS[self.row["method"]].oracle

    @property
    def settings(self) -> dict[str, Any]:
        reads = self.result.artifact.manifest.upstream | self.result.artifact.manifest.reads
        return {
            key: value["model"] if isinstance(value, dict) and "model" in value else value
            for key, value in reads.items()
        }


@dataclass
class Group:
    """Results with the same pool, evaluation set, LM, metric and prompt size."""

    entries: list[Entry]

    @property
    def first(self) -> Entry:
        return self.entries[0]


def shown_artifacts(store: Store) -> list[Artifact]:
    return [found for key in ("*.evaluation", *(step.key for step in ANALYSES)) for found in store.stored(key=key)]


def collect(store: Store) -> list[Group]:
    """The group with the latest result comes first."""
    index = {artifact.manifest.fingerprint: artifact for artifact in store.stored()}
    shown = [artifact for artifact in shown_artifacts(store) if artifact.is_whole()]
    groups: dict[str, Group] = {}
    for evaluation in reversed([found for found in shown if found.manifest.key.endswith("/evaluation")]):
        lineage = {found.manifest.key.rpartition("/")[2]: found for found in _lineage(evaluation, index)}
        for position, result in enumerate(results_of(evaluation)):
            entry = Entry(result, lineage, analyses=_analyses(evaluation.manifest, shown) if position == 0 else {})
            entries = groups.setdefault(_conditions(entry), Group([])).entries
            if not any(_same_answers(entry, other) for other in entries):
                entries.append(entry)
    for group in groups.values():
        _complete(group)
    return list(groups.values())


def _lineage(artifact: Artifact, index: Mapping[str, Artifact]) -> Iterator[Artifact]:
    for fingerprint in artifact.manifest.needs.values():
        if fingerprint in index:
            yield from _lineage(index[fingerprint], index)
    yield artifact


def _analyses(evaluation: Manifest, shown: list[Artifact]) -> dict[str, Artifact]:
    """Those made from this evaluation, or from the index behind it."""
    method, keys = evaluation.key.partition("/")[0], {step.key for step in ANALYSES}
    return {
        found.manifest.key.rpartition("/")[2]: found
        for found in shown
        if found.manifest.key in keys
        and found.manifest.key.startswith(f"{method}/")
        and found.manifest.needs.get(evaluation.key, evaluation.fingerprint) == evaluation.fingerprint
        and found.manifest.upstream.items() <= (evaluation.upstream | evaluation.reads).items()
    }


def _conditions(entry: Entry) -> str:
    row, settings = entry.row, entry.settings
    data = [settings.get(name) for name in ("pool", "evaluation_set", "template", "prompt.context_tokens")]
    return repr([data, [row[name] for name in ("dataset", "split", "lm", "metric", "max_examples", "profile")]])


def _distinguishing(entry: Entry) -> dict[str, Any]:
    """Without what changes when another inference LM is merely added to a run."""
    lms = entry.settings.get("lm.inference", [])
    own = {"lm.inference": [identity for identity in lms if identity["model"] == entry.row["lm"]]}
    return {key: value for key, value in (entry.settings | own).items() if "." in key or key == "inputs"}


def _same_answers(entry: Entry, other: Entry) -> bool:
    return entry.row == other.row and _distinguishing(entry) == _distinguishing(other)


def _complete(group: Group) -> None:
    group.entries.sort(key=lambda entry: list(METHODS).index(entry.row["method"]))
    baseline = next((entry for entry in group.entries if entry.row["method"] == BASELINE), None)
    for entry in group.entries:
        if baseline and entry is not baseline:
            entry.against_baseline = entry.result.against(baseline.result)
        siblings = [_distinguishing(other) for other in group.entries if other.row["method"] == entry.row["method"]]
        differing = {
            key: value
            for key, value in _distinguishing(entry).items()
            if any(sibling.get(key) != value for sibling in siblings)
        }
        entry.variant = ", ".join(f"{key}={value}" for key, value in differing.items())
