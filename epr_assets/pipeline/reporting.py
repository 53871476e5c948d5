"""Writes the report from the store, and copies it to MLflow, which serves it over HTTP."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from epr_assets.errors import EprError
from epr_assets.pipeline import checks
from epr_assets.pipeline.pipeline import Pipeline, Resources
from epr_assets.pipeline.step import A, NotStored
from epr_assets.report.conditions import conditions_of
from epr_assets.report.contents import Champion
from epr_assets.report.results import BASELINE
from epr_assets.report.write import PAGE, write_report
from epr_assets.store import Artifact
from epr_assets.tracking.registry import Registry
from epr_assets.tracking.runs import track_report

_REMOVED_ROWS = "removed_rows"


def publish_report(resources: Resources, evaluations: Sequence[Artifact] = (), plain: bool = True) -> tuple[str, str]:
    """Bring the report up to date, and return its fingerprint and the address at which MLflow shows it.

    The advice follows `evaluations`, those of one command. That is `plain` if it had no settings or methods of its own.
    """
    datasets = sorted({found.manifest.dataset for found in resources.store.stored(key="registered_model")})
    champions = {name: champion for name in datasets if (champion := _champion(resources, name))}
    fingerprint = write_report(resources.home, champions, evaluations, plain, _warnings)
    return fingerprint, f"{track_report(resources.mlflow, fingerprint, resources.home.report).link}/artifacts/{PAGE}"


def note_removed_rows(pipeline: Pipeline) -> None:
    """Keep the warning of `no_removed_rows` as a tag of the champion, where the report finds it.

    The report covers all datasets, and would otherwise have to read the files of each.
    """
    with suppress(EprError):
        finding = checks.no_removed_rows(pipeline.context("promotion"))
        if finding and (version := pipeline.registry.champion()):
            warning = "" if finding.passed else finding.message
            if pipeline.registry.tags(version).get(_REMOVED_ROWS, "") != warning:
                pipeline.registry.tag(_REMOVED_ROWS, warning, version)


def _champion(resources: Resources, dataset: str) -> Champion | None:
    registry = Registry(resources.mlflow, dataset)
    if not (version := registry.champion()):
        return None
    method, tags, store = registry.method(version), registry.tags(version), resources.store
    won = [one for one in store.stored(dataset, "promotion") if one.summary.values.get("winner") == version][-1:]
    # A version that promotion made holds an earlier encoder over today's rows, which no run evaluates, or else BM25.
    source = store.find(dataset, "registered_model", tags["fingerprint"]) if "fingerprint" in tags else None
    source = source or (won[0] if won and method == BASELINE else None)
    conditions = conditions_of(source.manifest, "") if source else None
    warnings = [str(one.summary.values["warning"]) for one in won if "warning" in one.summary.values]
    warnings += filter(None, [tags.get(_REMOVED_ROWS), *_warnings(won)])
    return Champion(version, method, tags.get("promotion", ""), conditions, warnings)


@dataclass(frozen=True)
class _Among:
    """Stands in for a step's context, so that a check can look at artifacts of other settings than today's."""

    artifacts: Sequence[Artifact]

    def artifact(self, kind: type[A]) -> A:
        for one in self.artifacts:
            if one.manifest.key.rpartition("/")[2] == kind.key.rpartition("/")[2] and one.is_whole():
                return kind(one.path, one.manifest)
        raise NotStored(kind.key)


def _warnings(artifacts: Sequence[Artifact]) -> list[str]:
    """Run the checks of scoring, training and promotion on those of the artifacts that they concern."""
    warnings = []
    for subject, check in (
        ("Scoring", checks.feedback_not_cut_off),
        ("Scoring", checks.scores_not_flat),
        ("Training", checks.learned_from_scores),
        ("Training", checks.loss_fell),
        ("Promotion", checks.holdout_not_cut_off),
    ):
        with suppress(NotStored):
            if (finding := check(_Among(artifacts))) and not finding.passed:
                warnings.append(f"{subject}: {finding.message}")
    return warnings
