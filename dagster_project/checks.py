"""Checks only warn, and stop no run. What each one tests is in `epr_assets/steps/checks.py`."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence

import dagster as dg

from dagster_project.assets.options import asset_key
from dagster_project.runner import Runner, failing_plainly
from epr_assets.pipeline.checks import (
    Finding,
    answers_not_cut_off,
    feedback_not_cut_off,
    holdout_not_cut_off,
    inputs_not_in_pool,
    learned_from_scores,
    loss_fell,
    no_removed_rows,
    not_worse_than_bm25,
    scores_not_flat,
)
from epr_assets.pipeline.step import Step


def build_checks(steps: Mapping[str, Step], partitions: dg.PartitionsDefinition) -> Iterator[dg.AssetsDefinition]:
    yield _warning(inputs_not_in_pool, "evaluation_set", partitions, after=["examples"])
    yield _warning(no_removed_rows, "promotion", partitions)
    yield _warning(holdout_not_cut_off, "promotion", partitions)
    yield _warning(feedback_not_cut_off, "lm_scores", partitions)
    yield _warning(scores_not_flat, "lm_scores", partitions)
    yield _warning(learned_from_scores, "epr_plus/surrogate", partitions)
    for key, step in steps.items():
        if key.endswith("/encoders"):
            yield _warning(loss_fell, key, partitions)
        elif key.endswith("/predictions") and step.uses_models:
            yield _warning(answers_not_cut_off, key, partitions)
        elif key.endswith("/evaluation") and step.method and step.method.trained:
            yield _warning(not_worse_than_bm25, key, partitions, after=["bm25/evaluation"])


def _warning(
    check: Callable[..., Finding | None], key: str, partitions: dg.PartitionsDefinition, after: Sequence[str] = ()
) -> dg.AssetsDefinition:
    spec = dg.AssetCheckSpec(
        check.__name__,
        asset=asset_key(key),
        description=inspect.getdoc(check),
        additional_deps=list(map(asset_key, after)),
        partitions_def=partitions,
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
