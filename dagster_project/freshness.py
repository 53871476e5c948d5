"""A sensor watches each dataset's files and epr.toml, and marks in the UI what an edit has put out of date.

Dagster's own status reaches only an asset's direct children, and does not know which of them read which setting. So
every asset also has the check `up_to_date`, which is evaluated from the fingerprints. It covers all datasets at once,
since outside a run Dagster stores only one result for each partition of a check.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field

import dagster as dg

from dagster_project.assets.options import asset_key
from dagster_project.automation import check_schedule
from dagster_project.jobs import UP_TO_DATE
from dagster_project.metadata import table
from dagster_project.source import SOURCE, datasets_in_use, observation, plain_pipeline
from epr_assets import hashing
from epr_assets.config.project import Project
from epr_assets.errors import EprError
from epr_assets.pipeline.staleness import ever_computed, out_of_date

_READABLE = dg.AssetCheckKey(SOURCE, "readable")
_ENDED = [dg.DagsterRunStatus[name] for name in ("SUCCESS", "FAILURE", "CANCELED")]
_FULL_LOOK_SECONDS = 300
"""A metric's file or a model's folder can change too. Those are not watched, but looked at this often."""


@dataclass
class Survey:
    observations: list[dg.AssetObservation] = field(default_factory=list)
    faults: dict[dg.AssetCheckKey, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Each check that could be evaluated has a list of what is wrong, which is empty if it passes."""


def build_freshness_checks(keys: Iterable[str]) -> dg.AssetsDefinition:
    about = "For each dataset that has computed it, it is stored for today's files and epr.toml."
    specs = [dg.AssetCheckSpec(UP_TO_DATE, asset=asset_key(key), description=about) for key in keys]
    about = "Neither epr.toml nor a dataset's files hold a mistake."
    specs.append(dg.AssetCheckSpec(_READABLE.name, asset=SOURCE, description=about))

    @dg.multi_asset_check(specs=specs, can_subset=True, op_tags={"dagster/priority": "-3"})
    def freshness_checks(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        for key, faults in _survey().faults.items():
            if key in context.selected_asset_check_keys:
                yield dg.AssetCheckResult(
                    asset_key=key.asset_key,
                    check_name=key.name,
                    passed=not faults,
                    severity=_severity(key),
                    description=" ".join(faults),
                )

    return freshness_checks


@dg.sensor(minimum_interval_seconds=10, default_status=dg.DefaultSensorStatus.RUNNING)
def freshness(context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """This marks the assets that are out of date, and any mistake in epr.toml or in a dataset's files."""
    runs = context.instance.get_runs_count(dg.RunsFilter(statuses=_ENDED))
    glance, (last_glance, _, last_seen) = _glance(runs), (context.cursor or "").partition(" ")
    if glance == last_glance:
        return dg.SensorResult(skip_reason="Nothing has been saved or run since the last look.")
    survey = _survey()
    checks = [
        dg.AssetCheckEvaluation(
            key.asset_key, key.name, not faults, severity=_severity(key), description=" ".join(faults)
        )
        for key, faults in survey.faults.items()
    ]
    # A run observes the source under its own settings, and can leave checks without a result, so its end counts too.
    seen = hashing.fingerprint(repr(survey), runs)
    events: list[dg.AssetObservation | dg.AssetCheckEvaluation] = [*survey.observations, *checks]
    return dg.SensorResult(asset_events=events if seen != last_seen else [], cursor=f"{glance} {seen}")


def _glance(runs: int) -> str:
    """This changes when a file is saved or a run ends, and reads no dataset."""
    with suppress(EprError):
        project = Project.load()
        paths = [project.file, *(path for name in project.dataset_names for path in project.files(name))]
        saved = [path.stat().st_mtime_ns for path in paths if path.exists()]
        return hashing.fingerprint(saved, runs, time.time() // _FULL_LOOK_SECONDS)
    return hashing.fingerprint(time.time())


def _survey() -> Survey:
    survey = Survey()
    mistakes = survey.faults[_READABLE]
    try:
        project = Project.load()
    except EprError as error:
        mistakes.append(str(error))
        return survey
    for dataset in project.dataset_names:
        try:
            if dataset in datasets_in_use(project):
                _look_at(project, dataset, survey)
            check_schedule(project, dataset)
        except EprError as error:
            mistakes.append(str(error))
    return survey


def _look_at(project: Project, dataset: str, survey: Survey) -> None:
    with closing(plain_pipeline(project, dataset)) as pipeline:
        reasons = {key: out_of_date(pipeline, key) for key in ever_computed(pipeline)}
        stale = [{"asset": key, "why": why} for key, why in reasons.items() if why]
        survey.observations.append(observation(pipeline, {"out_of_date": table(stale)} if stale else None))
    for key, why in reasons.items():
        faults = survey.faults[dg.AssetCheckKey(asset_key(key), UP_TO_DATE)]
        if why:
            faults.append(f"Out of date for {dataset} ({why}).")


def _severity(key: dg.AssetCheckKey) -> dg.AssetCheckSeverity:
    return dg.AssetCheckSeverity.ERROR if key == _READABLE else dg.AssetCheckSeverity.WARN
