from datetime import timedelta

import dagster as dg
import pytest

from dagster_project import automation
from dagster_project import instance as dagster_home
from dagster_project.definitions import defs
from dagster_project.instance import claiming, open_instance
from epr_assets import PromptRetriever
from epr_assets.data.own import OwnDataset
from epr_assets.hashing import fingerprint
from tests.workspace import copycat_lm, demo_rows


@pytest.fixture
def project(workspace, ready):
    workspace.configure({"registry.method": "bm25", "evaluation.baselines": []})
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


def failed_checks(tick, name):
    checks = [check for check in tick.asset_events if check.check_name == name and not check.passed]
    return {check.asset_key.to_user_string(): check.description for check in checks}


def update(project, dataset="own"):
    """Launch the dataset's update job, and return whether it succeeded and the assets that were materialized."""
    with open_instance(project.home) as instance:
        before = {run.run_id for run in instance.get_runs()}
        config = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
        job = defs().resolve_job_def(f"{dataset}_update")
        result = job.execute_in_process(config, instance, raise_on_error=False)
        runs = [run.run_id for run in instance.get_runs() if run.run_id not in before]
        made = (entry.asset_materialization for run in runs for entry in instance.all_logs(run))
        return result.success, {one.asset_key.to_user_string() for one in made if one}


@pytest.fixture(autouse=True)
def runs_count_at_once(monkeypatch):
    monkeypatch.setattr("dagster_project.freshness._SETTLED", timedelta(seconds=-2))


def test_a_schedule_runs_only_what_has_changed_and_says_why_not(project):
    (request,) = schedule_tick(project).run_requests
    assert request.partition_key == "own"
    assert {dg.AssetKey("examples"), dg.AssetKey("promotion")} < set(request.asset_selection)
    project.epr("run")
    project.own(demo_rows(40)[::-1], schedule="0 3 * * *")
    assert schedule_tick(project).skip_message.startswith("Nothing has changed")
    project.configure({"prompt.max_examples": 2})
    (request,) = schedule_tick(project).run_requests
    assert {dg.AssetKey("examples"), dg.AssetKey("promotion")} & set(request.asset_selection) == {
        dg.AssetKey("promotion")
    }


def test_each_dataset_shows_what_an_edit_put_out_of_date_and_its_update_job_runs_just_that(project):
    def shots_served():
        return len(PromptRetriever.load("models:/epr-own@champion").demonstrations("lock the shed"))

    project.configure({}, other={"train": "own.csv"})
    project.epr("run")
    tick = ticking(project, "freshness")
    fresh = tick()
    assert fresh.asset_events and all(check.passed for check in fresh.asset_events)
    assert not tick().asset_events
    assert update(project) == (True, set())

    project.own(demo_rows(40), prompt={"max_examples": 2})
    edited, planned = tick(), {row["asset"] for row in project.json("plan", "own")["assets"]}
    stale = failed_checks(edited, "own_up_to_date")
    assert (set(stale), failed_checks(edited, "other_up_to_date")) == (planned | {"source", "report"}, {})
    assert "prompt.max_examples 3 -> 2" in stale["bm25/prompts"]
    assert update(project) == (True, planned | {"report"})
    assert (failed_checks(tick(), "own_up_to_date"), shots_served()) == ({}, 2)

    # The earlier results are still stored, but the UI shows the edited run's, and its version is served.
    project.own(demo_rows(40))
    assert set(failed_checks(tick(), "own_up_to_date")) == set(stale)
    assert update(project) == (True, planned | {"report"})
    assert (failed_checks(tick(), "own_up_to_date"), shots_served()) == ({}, 3)

    project.pipeline("own").registry.promote(2)
    assert set(failed_checks(tick(), "own_up_to_date")) == {"source", "report"}


def test_a_tick_reads_no_unchanged_dataset_even_after_a_run(project, monkeypatch):
    project.epr("run")
    fresh, watch = ticking(project, "freshness"), ticking(project, "own_watch")
    fresh(), watch()
    project.epr("run", "--set", "prompt.max_examples=2")
    monkeypatch.setattr(OwnDataset, "read", lambda *_: pytest.fail("The dataset was read."))
    assert "other data or settings" in failed_checks(fresh(), "own_up_to_date")["bm25/evaluation"]
    assert "have not changed" in watch().skip_message


def test_a_correction_starts_the_watch(project):
    project.epr("run")
    watch = ticking(project, "own_watch")
    assert not watch().run_requests
    project.epr("correct", "own", "open the shed door", "refuse()")
    assert watch().run_requests


@pytest.mark.slow
def test_a_new_trace_starts_the_watch_of_an_mlflow_source(project, monkeypatch):
    import mlflow

    def log(rows):
        for text, output in rows:
            span = client.start_trace("answer", inputs={"question": text}, experiment_id=experiment)
            client.end_trace(span.trace_id, outputs=output)
        mlflow.flush_trace_async_logging()

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.home.mlflow}/mlflow.db")
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_TRACE_LOGGING", "false")
    client = mlflow.MlflowClient()
    experiment = client.create_experiment("shop")
    log(demo_rows(30))
    project.configure({}, own={"train": "mlflow:shop", "watch": True})
    project.epr("run")
    watch = ticking(project, "own_watch")
    assert watch().skip_message.startswith("Nothing has changed")
    log(demo_rows(31)[30:])
    assert watch().run_requests


def test_refused_rows_fail_the_run_in_dagster_and_stay_out_of_date(project):
    rows = [(f"{fingerprint(n)} job{n % 10} {fingerprint(-n)}", f"label{n % 10}") for n in range(250)]
    with copycat_lm() as server:
        project.configure({"lm.inference": "chat:copycat", "server.url": server.url})
        project.own(rows)
        pipeline, _ = project.compute("own", "promotion")
        holdout = pipeline.artifact("examples").holdout
        project.own([*rows, *((f"{one.input} {word}", "wrong") for one in holdout for word in ("now", "too", "also"))])
        succeeded, made = update(project)
    assert (succeeded, "registered_model" in made, "promotion" in made) == (False, True, False)
    with open_instance(project.home) as instance:
        for run in instance.get_runs():
            (failure,) = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE)
            assert "registry.margin=1" in failure.dagster_event.step_failure_data.error.message
    assert "promotion" in failed_checks(ticking(project, "freshness")(), "own_up_to_date")


def test_a_mistake_in_epr_toml_or_a_file_is_shown_on_the_source_and_empties_nothing(project):
    project.own(demo_rows(40), schedule="every night")
    dg.Definitions.validate_loadable(defs())
    tick = ticking(project, "freshness")
    assert "'every night', which is not a cron line" in failed_checks(tick(), "readable")["source"]
    project.own(demo_rows(40), shedule="0 3 * * *")
    assert "Did you mean 'schedule'" in failed_checks(tick(), "readable")["source"]
    project.own(demo_rows(4))
    assert "Add rows" in failed_checks(tick(), "readable")["source"]
    project.write_table("own.csv", [(*row, ("Sesame", "sesame")[n % 2]) for n, row in enumerate(demo_rows(40))], "ios")
    project.configure({}, own={"train": "own.csv", "input": "i", "output": "o", "scope": "s"})
    told = failed_checks(tick(), "readable")["source"]
    assert ("sesame" in told.lower(), "epr plan own" in told) == (False, True)
    project.own(demo_rows(40))
    assert [check.passed for check in tick().asset_events if check.check_name == "readable"] == [True]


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
