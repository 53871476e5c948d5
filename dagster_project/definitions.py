"""What Dagster loads."""

import dagster as dg

from dagster_project.assets import build_assets
from dagster_project.automation import build_schedules, build_sensors
from dagster_project.jobs import build_jobs
from dagster_project.resources import settings_resource
from epr_assets.config.project import Project
from epr_assets.quiet import quiet_libraries


@dg.definitions
def defs() -> dg.Definitions:
    quiet_libraries()
    project = Project.load()
    return dg.Definitions(
        assets=build_assets(project),
        jobs=build_jobs(project),
        schedules=build_schedules(project),
        sensors=build_sensors(project),
        resources={"settings": settings_resource()},
        # Steps that use a model take turns anyway, and a process for each would spend seconds on imports.
        executor=dg.in_process_executor,
    )
