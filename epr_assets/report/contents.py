"""This gathers every stored evaluation, and groups and pairs them so that only like is compared with like."""

from collections.abc import Iterator, Mapping, Sequence

from epr_assets import hashing
from epr_assets.methods.table import METHODS
from epr_assets.report.conditions import common, conditions_of, conflicts, has_no_count, telling_apart
from epr_assets.report.entries import Entry, Group, Pairing
from epr_assets.report.patterns import PoolPatterns
from epr_assets.report.results import BASELINE, count_of_shots, results_of, shots_order
from epr_assets.runtime.example import read_examples
from epr_assets.store import Artifact, Manifest, Store

_ANALYSES = ("copying", "copy_distance", "embedding_map", "side_by_side")


def shown_artifacts(store: Store) -> list[Artifact]:
    """List the evaluations and then the analyses, each kind from its oldest to its newest."""
    return [found for name in ("evaluation", *_ANALYSES) for found in store.stored(key=f"*/{name}")]


def collect(store: Store) -> list[Group]:
    """Give the groups, beginning with the one that has the latest result."""
    index = {artifact.manifest.fingerprint: artifact for artifact in store.stored()}
    shown = [artifact for artifact in shown_artifacts(store) if artifact.is_whole()]
    analyses = [found for found in shown if _asset(found) in _ANALYSES]
    groups = _grouped([found for found in shown if _asset(found) == "evaluation"])
    for group in groups:
        namesakes = [common(other.fullest.conditions) for other in groups if other.title == group.title]
        group.variant = telling_apart(common(group.fullest.conditions), namesakes)
        for entry in group.entries:
            alike = [one.conditions for one in _of(entry.method, group) if one.result.shots == entry.result.shots]
            entry.variant = telling_apart(entry.conditions, alike)
        for entry in group.entries:
            entry.pairings = {method: _pair(entry, method, _of(method, group)) for method in _rivals(entry, group)}
            entry.analyses = _analyses(entry, analyses, index)
    _split_by_pattern([entry for group in groups for entry in group.entries], store)
    return groups


def advised(groups: Sequence[Group]) -> list[Group]:
    """Give each dataset's latest group that offers a choice. A run with several LMs leaves one for each."""
    latest: dict[str, list[Group]] = {}
    for group in groups:
        found = latest.setdefault(group.fullest.row["dataset"], [])
        if (not found or group.created == found[0].created) and group.advice:
            found.append(group)
    return [group for found in latest.values() for group in found]


def _split_by_pattern(entries: Sequence[Entry], store: Store) -> None:
    """This is worked out here, and not in an evaluation, so that results stored without it get it too."""
    for name, examples in {found.manifest.reads["pool"]: found for found in store.stored(key="examples")}.items():
        if (own := [entry for entry in entries if entry.conditions.get("pool") == name]) and examples.is_whole():
            patterns = PoolPatterns(read_examples(examples.path / "pool.parquet"))
            for entry in own:
                entry.by_pattern = patterns.split(entry.result)


def _asset(artifact: Artifact) -> str:
    return artifact.manifest.key.rpartition("/")[2]


def _of(method: str, group: Group) -> list[Entry]:
    """Give the group's entries of one method, by their count of examples, and then from the newest to the oldest."""
    return [entry for entry in group.entries if entry.method == method]


def _grouped(evaluations: Sequence[Artifact]) -> list[Group]:
    """Group the results. One that a later evaluation merely repeats, as after adding an LM, is shown once."""
    groups: dict[str, list[Entry]] = {}
    for evaluation in reversed(evaluations):
        for entry in map(Entry, results_of(evaluation)):
            shared = hashing.fingerprint(entry.row["dataset"], entry.row["lm"], common(entry.conditions))
            entries = groups.setdefault(shared, [])
            if not any((entry.row, entry.conditions) == (other.row, other.conditions) for other in entries):
                entries.append(entry)
    place = {method: number for number, method in enumerate(METHODS)}

    def order(entry: Entry) -> tuple[int, str, float]:
        return place.get(entry.method, len(place)), entry.method, shots_order(entry.result.shots)

    return [Group(sorted(found, key=order)) for found in groups.values()]


def _rivals(entry: Entry, group: Group) -> Iterator[str]:
    if entry.method != BASELINE:
        yield BASELINE
    if entry.method == "epr_plus" and _of("epr", group):
        yield "epr"


def _pair(entry: Entry, method: str, candidates: Sequence[Entry]) -> Pairing:
    """Test an entry against the newest of the candidates that is like it, and has its count of examples.

    `zero_shot` and `nearest` are like any count, and meet the highest.
    """
    counts = {one.result.shots for one in candidates}
    shots = max(counts, key=shots_order) if counts and has_no_count(entry.method) else entry.result.shots
    if not (candidates := [one for one in candidates if one.result.shots == shots]):
        return Pairing(None, note=f"there is no {method} result for this table's data and settings")
    unlike = {candidate: conflicts(entry.conditions, candidate.conditions) for candidate in candidates}
    rival = min(candidates, key=lambda candidate: len(unlike[candidate]))
    if unlike[rival]:
        return Pairing(None, note=f"{method} was run with another {' and '.join(unlike[rival])}")
    comparison = entry.result.against(rival.result)
    if not comparison:
        return Pairing(None, note=f"{method} answered none of the same examples")
    notes = [f"against {rival.name}"] if len(candidates) > 1 else []
    if shots != entry.result.shots or (has_no_count(entry.method) and len(counts) > 1):
        notes.append(f"{method} with {count_of_shots(shots)}")
    if comparison.n < max(entry.row["n"], rival.row["n"]):
        notes.append(f"on the {comparison.n:,} examples that both answered")
    return Pairing(comparison, rival, ", ".join(notes))


def _analyses(entry: Entry, analyses: Sequence[Artifact], index: Mapping[str, Artifact]) -> dict[str, Artifact]:
    """Find an entry's analyses. They are made for the first inference LM only."""
    evaluation = entry.result.artifact
    if entry.result != results_of(evaluation)[0]:
        return {}
    found = {_asset(analysis): analysis for analysis in analyses if _belongs(analysis.manifest, entry)}
    encoders = (above for above in _lineage(evaluation, index) if _asset(above) == "encoders")
    return found | {_asset(above): above for above in encoders} if found else {}


def _belongs(analysis: Manifest, entry: Entry) -> bool:
    evaluation = entry.result.artifact.manifest
    if (analysis.dataset, analysis.key.partition("/")[0]) != (evaluation.dataset, entry.method):
        return False
    if analysis.needs.get(evaluation.key, evaluation.fingerprint) != evaluation.fingerprint:
        return False
    conditions = conditions_of(analysis, entry.row["lm"])
    if f"{BASELINE}/evaluation" in analysis.needs:
        rival = entry.pairings[BASELINE].rival
        return not (rival and conflicts(conditions, rival.conditions))
    # A map is made from the index, whose link to the evaluation may have been cleaned away.
    trained_alike = all(name in conditions for name in entry.conditions if name.startswith("training."))
    return trained_alike and conditions.items() <= entry.conditions.items()


def _lineage(artifact: Artifact, index: Mapping[str, Artifact]) -> Iterator[Artifact]:
    for fingerprint in artifact.manifest.needs.values():
        if fingerprint in index:
            yield from _lineage(index[fingerprint], index)
    yield artifact
