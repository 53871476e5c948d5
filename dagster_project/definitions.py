"""Dagster loads this module."""

import dagster as dg

from dagster_project.assets import Graph, build_assets, build_checks
from dagster_project.automation import build_schedules, build_watches
from dagster_project.freshness import build_freshness_checks, freshness
from dagster_project.jobs import build_jobs
from dagster_project.resources import build_resources
from epr_assets.config.project import Project
from epr_assets.console import quiet_libraries


@dg.definitions
def defs() -> dg.Definitions:
    quiet_libraries()
    project = Project.load()
    graph = Graph.of(project)
    return dg.Definitions(
        assets=build_assets(graph, graph.offered),
        asset_checks=[*build_checks(graph, graph.offered), build_freshness_checks(project, graph)],
        jobs=build_jobs(graph),
        schedules=build_schedules(project),
        sensors=[freshness, *build_watches(project)],
        resources=build_resources(),
        # Steps that use a model take turns anyway, and a process for each would spend seconds on imports.
        executor=dg.in_process_executor,
    )
