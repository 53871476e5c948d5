from datetime import timedelta

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from dagster_project import automation
from dagster_project import instance as dagster_home
from dagster_project.definitions import defs
from dagster_project.instance import claiming, open_instance
from tests.workspace import demo_rows


@pytest.fixture
def project(workspace, ready):
    workspace.configure({"registry.method": "bm25"})
    workspace.own(demo_rows(40), schedule="0 3 * * *", watch=True)
    return workspace


def schedule_tick(project):
    loaded = defs()
    with open_instance(project.home) as instance:
        context = dg.build_schedule_context(instance, repository_def=loaded.get_repository_def())
        return loaded.resolve_schedule_def("own_schedule").evaluate_tick(context)


def ticking(project, name):
    """The definitions are loaded once, as a UI that is running has them."""
    loaded, cursor = defs(), None

    def tick():
        nonlocal cursor
        with open_instance(project.home) as instance:
            context = dg.build_sensor_context(instance, cursor=cursor, repository_def=loaded.get_repository_def())
            with context:
                result = loaded.resolve_sensor_def(name).evaluate_tick(context)
        cursor = result.cursor
        return result

    return tick


def failed_checks(tick):
    checks = [event for event in tick.asset_events if isinstance(event, dg.AssetCheckEvaluation) and not event.passed]
    return {check.asset_key.to_user_string(): check.description for check in checks}


def source_version(tick):
    (seen,) = (event for event in tick.asset_events if isinstance(event, dg.AssetObservation))
    return seen.tags["dagster/data_version"]


def own_status(project, tick):
    """Record the tick's events as the daemon would, and ask Dagster itself about the first asset."""
    with open_instance(project.home) as instance:
        for event in tick.asset_events:
            instance.report_runless_asset_event(event)
        resolver = CachingStaleStatusResolver(instance, defs().resolve_asset_graph(), LoadingContextForTest(instance))
        return resolver.get_status(dg.AssetKey("examples"), "own").value


def test_a_schedule_runs_only_what_has_changed_and_says_why_not(project):
    (request,) = schedule_tick(project).run_requests
    assert request.partition_key == "own"
    assert dg.AssetKey("promotion") in request.asset_selection
    project.epr("run")
    project.own(demo_rows(40)[::-1], schedule="0 3 * * *")
    assert schedule_tick(project).skip_message.startswith("Nothing has changed")
    project.configure({"prompt.max_examples": 2})
    assert schedule_tick(project).run_requests


def test_after_an_edit_the_ui_is_told_just_what_the_plan_lists(project):
    project.epr("run")
    tick = ticking(project, "freshness")
    fresh = tick()
    assert (failed_checks(fresh), own_status(project, fresh)) == ({}, "FRESH")
    assert not tick().asset_events

    project.configure({"prompt.max_examples": 2})
    edited = tick()
    assert set(failed_checks(edited)) == {row["asset"] for row in project.json("plan")["assets"]}
    assert "prompt.max_examples 3 -> 2" in failed_checks(edited)["bm25/prompts"]
    assert own_status(project, edited) == "STALE"

    project.configure({"prompt.max_examples": 3, "server.timeout": 5})
    undone = tick()
    assert (failed_checks(undone), source_version(undone)) == ({}, source_version(fresh))


def test_a_mistake_in_epr_toml_or_a_file_is_shown_on_the_source_and_empties_nothing(project):
    project.own(demo_rows(40), schedule="every night")
    dg.Definitions.validate_loadable(defs())
    tick = ticking(project, "freshness")
    assert "'every night', which is not a cron line" in failed_checks(tick())["source"]
    project.own(demo_rows(40), shedule="0 3 * * *")
    assert "Did you mean 'schedule'" in failed_checks(tick())["source"]
    project.own(demo_rows(4))
    assert "Add rows" in failed_checks(tick())["source"]
    project.own(demo_rows(40))
    mended = tick()
    assert (failed_checks(mended), len(mended.asset_events) > 0) == ({}, True)


def test_the_watch_tries_a_failed_run_again_after_a_pause(project, monkeypatch):
    tick = ticking(project, "own_watch")
    (request,) = tick().run_requests
    with open_instance(project.home) as instance:
        instance.add_run(dg.DagsterRun("compare", tags=request.tags, status=dg.DagsterRunStatus.FAILURE))
    assert "did not succeed" in tick().skip_message
    monkeypatch.setattr(automation, "_FIRST_RETRY_SECONDS", 0)
    assert tick().run_requests
    project.epr("run")
    assert tick().skip_message.startswith("Nothing has changed")
    assert "have not changed" in tick().skip_message


def test_a_live_run_holds_up_ticks_and_cleaning_and_a_dead_one_from_any_host_does_not(project):
    (project.home.artifacts / "own/examples/.draft").mkdir(parents=True)
    run = dg.DagsterRun("compare", tags={"dagster/partition": "own"}, status=dg.DagsterRunStatus.STARTED)
    with open_instance(project.home) as instance:
        instance.add_run(run)
    with claiming(run.run_id, project.home):
        assert "still under way" in schedule_tick(project).skip_message
        assert "under way" in project.epr("clean", "--yes", code=2).stderr
    # A killed process leaves the file of its lock behind.
    project.home.lock(f"run-{run.run_id}").touch()
    assert schedule_tick(project).run_requests


@pytest.mark.parametrize("file", ["history/runs.db", "history/runs/index.db"])
def test_a_damaged_dagster_database_is_named(project, file):
    with open_instance(project.home):
        pass
    (project.home.dagster / file).write_bytes(b"damaged" * 1000)
    assert "Dagster's database" in project.epr("run", code=2).stderr


def test_a_run_that_never_started_holds_up_ticks_only_for_a_while(project, monkeypatch):
    with open_instance(project.home) as instance:
        instance.add_run(
            dg.DagsterRun("compare", tags={"dagster/partition": "own"}, status=dg.DagsterRunStatus.STARTING)
        )
    assert "still under way" in schedule_tick(project).skip_message
    monkeypatch.setattr(dagster_home, "_LONGEST_START", timedelta(seconds=-5))
    assert schedule_tick(project).run_requests
