"""Dagster loads this module."""

import warnings

import dagster as dg

from dagster_project.assets.data import evaluation_set, examples
from dagster_project.assets.methods import build_step_asset
from dagster_project.assets.report import build_report
from dagster_project.assets.scoring import candidate_sets, lm_scores
from dagster_project.assets.serving import build_registered_model, promotion
from dagster_project.automation import build_schedules, build_sensors
from dagster_project.checks import build_checks
from dagster_project.freshness import build_freshness_checks, freshness
from dagster_project.jobs import build_jobs, compared_keys
from dagster_project.resources import build_resources
from dagster_project.source import build_source
from epr_assets.config.project import Project
from epr_assets.console import quiet_libraries
from epr_assets.pipeline.graph import ANALYSES, all_steps, direct_needs


@dg.definitions
def defs() -> dg.Definitions:
    quiet_libraries()
    project = Project.load()
    steps, partitions = all_steps("epr"), dg.StaticPartitionsDefinition(project.dataset_names)
    served = {project.settings(name)["registry.method"] for name in project.dataset_names}
    searched = {need for method in served for need in direct_needs(all_steps(method), "registered_model")}
    reported = {key for key in compared_keys(project) if key.endswith("/evaluation") or steps[key] in ANALYSES}
    assets = [examples, evaluation_set, candidate_sets, lm_scores, build_registered_model(sorted(searched)), promotion]
    named = {asset.key.to_user_string() for asset in assets}
    assets += [build_step_asset(step, direct_needs(steps, key)) for key, step in steps.items() if key not in named]
    assets.append(build_report(sorted(reported)))
    # Partitioned checks are a preview in Dagster, and observed sources a beta.
    with warnings.catch_warnings():
        for category in (dg.PreviewWarning, dg.BetaWarning):
            warnings.simplefilter("ignore", category)
        source = build_source(partitions)
        checks = [*build_checks(steps, partitions), build_freshness_checks(steps)]
    partitioned = dg.map_asset_specs(lambda spec: spec.replace_attributes(partitions_def=partitions), assets)
    return dg.Definitions(
        assets=[source, *partitioned],
        asset_checks=checks,
        jobs=build_jobs(project, steps),
        schedules=build_schedules(project),
        sensors=[freshness, *build_sensors(project)],
        resources=build_resources(),
        # Steps that use a model take turns anyway, and a process for each would spend seconds on imports.
        executor=dg.in_process_executor,
    )
