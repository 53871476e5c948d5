"""The checks of `epr_assets/pipeline/checks.py` as Dagster's asset checks. They only warn, and stop no run."""

import inspect
import warnings
from collections.abc import Iterable, Iterator

import dagster as dg

from dagster_project.assets import Graph, asset_key
from dagster_project.runner import Runner, failing_plainly
from epr_assets.pipeline.checks import ALSO_READS, Check, checks_on


def build_checks(graph: Graph, keys: Iterable[str]) -> list[dg.AssetsDefinition]:
    """Define the checks on the given assets."""
    # Partitioned checks are a preview in Dagster.
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [_asset_check(graph, key, check) for key, check in _checks(graph, keys)]


def check_keys(graph: Graph, keys: Iterable[str]) -> list[dg.AssetCheckKey]:
    return [dg.AssetCheckKey(asset_key(key), check.__name__) for key, check in _checks(graph, keys)]


def _checks(graph: Graph, keys: Iterable[str]) -> list[tuple[str, Check]]:
    return [(key, check) for key in keys if key in graph.steps for check in checks_on(graph.steps[key])]


def _asset_check(graph: Graph, key: str, check: Check) -> dg.AssetsDefinition:
    spec = dg.AssetCheckSpec(
        check.__name__,
        asset=asset_key(key),
        description=inspect.getdoc(check),
        additional_deps=list(map(asset_key, ALSO_READS.get(check, []))),
        partitions_def=graph.partitions,
    )

    # Only a check that can be subset may give no result, as this one does where it cannot tell.
    @dg.multi_asset_check(name=f"{key.replace('/', '__')}__{check.__name__}", specs=[spec], can_subset=True)
    def compute(runner: dg.ResourceParam[Runner]) -> Iterator[dg.AssetCheckResult]:
        with failing_plainly():
            finding = check(runner.pipeline.context(key))
        if finding:
            severity = dg.AssetCheckSeverity.WARN
            yield dg.AssetCheckResult(passed=finding.passed, severity=severity, description=finding.message)

    return compute
