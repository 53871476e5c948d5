"""The real UI, with its daemon, in a real browser."""

import contextlib
import re
import signal
import sys
from pathlib import Path

import dagster as dg
import psutil
import pytest
import requests
from playwright.sync_api import expect

from dagster_project.instance import open_instance
from epr_assets.tracking.server import TrackingServer
from tests.servers import ROOT, free_port
from tests.workspace import answers_http, demo_rows, wait_for

pytestmark = pytest.mark.slow
expect.set_options(timeout=90_000)


def graphql(url, query):
    return requests.post(f"{url}/graphql", json={"query": query}, timeout=60).json()["data"]


def partitions(url):
    node = graphql(url, '{ assetNodeOrError(assetKey: {path: ["examples"]}) { ... on AssetNode { partitionKeys } } }')
    return node["assetNodeOrError"].get("partitionKeys", [])


@contextlib.contextmanager
def ui(workspace):
    ports = free_port(), free_port()
    with workspace.started("ui", "--port", str(ports[0]), "--mlflow-port", str(ports[1])) as process:
        url = f"http://127.0.0.1:{ports[0]}"
        wait_for(lambda: answers_http(f"{url}/server_info") and answers_http(f"http://127.0.0.1:{ports[1]}"), "the UI")
        family = psutil.Process(process.pid).children(recursive=True)
        sockets = [found for found in psutil.net_connections() if found.laddr and found.laddr.port in ports]
        assert {found.laddr.ip for found in sockets if found.status == "LISTEN"} == {"127.0.0.1"}
        with open_instance(workspace.home) as instance:
            yield url, instance, process
    wait_for(lambda: not any(_alive(child) for child in family), "the servers to stop", 60)


def _alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def up_to_date(instance, dataset, key):
    check = dg.AssetCheckKey(dg.AssetKey.from_user_string(key), f"{dataset}_up_to_date")
    record = instance.get_latest_asset_check_evaluation_record(check)
    return record.evaluation.description if record and record.evaluation else ""


def finished_runs(instance, count):
    runs = instance.get_runs()
    return runs if len(runs) == count and all(run.is_finished for run in runs) else None


def test_a_new_user_runs_two_datasets_edits_a_setting_and_updates_one(workspace, browser):
    workspace.configure({"evaluation.baselines": []}, other={"train": "own.csv"})
    workspace.own(demo_rows(100))
    with ui(workspace) as (url, instance, _), browser.new_page(viewport={"width": 1500, "height": 950}) as page:
        page.set_default_timeout(90_000)
        page.goto(f"{url}/guess/compare")
        # The button is there before the graph has loaded, and does nothing until then.
        expect(page.get_by_text("data", exact=True)).to_be_visible()
        page.get_by_role("button", name="Materialize all…").click()
        page.get_by_text("Select a partition or create one").click()
        page.get_by_role("menuitem", name="own").click()
        page.get_by_text("Launch runs to").click()
        page.get_by_role("button", name="Launch 1 run").click()
        wait_for(lambda: instance.get_runs_count(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED])), "a run")
        result = workspace.json("run", "own", "other")["results"][1]
        assert all(run.is_success for run in wait_for(lambda: finished_runs(instance, 3), "the three runs"))
        with TrackingServer(workspace.home).connected() as client:
            assert len(client.search_model_versions("name = 'epr-own'")) == 1

        page.goto(f"{url}/assets/epr_plus/evaluation?view=partitions&partition=own")
        expect(page.get_by_role("row", name=re.compile("^accuracy_high"))).to_contain_text(
            str(round(result["high"], 4))
        )
        expect(page.get_by_role("row", name=re.compile("^mlflow_run"))).to_contain_text(result["run_id"])

        page.goto(f"{url}/guess/compare/playground")
        expect(page.locator(".CodeMirror-line", has_text="evaluation.size: {}")).to_be_visible()
        page.get_by_placeholder("Partition").click()
        page.get_by_role("menuitem", name="own").click()
        expect(page.get_by_text("partition: own").first).to_be_visible()
        typed = "{resources: {settings: {config: {evaluation.sise: 3}}}}"
        page.locator(".CodeMirror").first.evaluate("(node, text) => node.CodeMirror.setValue(text)", typed)
        # The launchpad takes the editor's text only after a pause in typing.
        page.wait_for_timeout(2000)
        page.get_by_role("button", name="Launch Run").click()
        expect(page.get_by_text("Did you mean 'evaluation.size'?").first).to_be_in_viewport()

        workspace.own(demo_rows(100), prompt={"max_examples": 2})
        wait_for(lambda: "Out of date" in up_to_date(instance, "own", "bm25/prompts"), "the sensor's warning")
        assert up_to_date(instance, "own", "lm_scores") == up_to_date(instance, "other", "report") == "Up to date."
        page.goto(f"{url}/assets/source?view=checks&checkDetail=own_up_to_date")
        expect(page.get_by_text("prompt.max_examples 3 -> 2").first).to_be_visible()
        page.goto(url + page.get_by_role("link", name="launch own_update").get_attribute("href"))
        page.get_by_role("button", name="Launch Run").click()
        assert all(run.is_success for run in wait_for(lambda: finished_runs(instance, 5), "the update"))
        wait_for(lambda: up_to_date(instance, "own", "source").startswith("0 of"), "the warnings to go")

        page.goto(f"{url}/assets/report?view=partitions&partition=own")
        runs = page.locator("a[href*='workflowType']").first.get_attribute("href")
        page.goto(page.locator("a[href$='report.html'][href^='http']").first.get_attribute("href"))
        expect(page.frame_locator("iframe").locator("body")).to_contain_text("epr_plus")
        page.goto(runs)
        expect(page.get_by_role("link", name=re.compile("^bm25")).first).to_be_visible()


def test_the_daemon_runs_only_after_a_file_changes_and_no_server_outlives_the_terminal(workspace):
    workspace.configure({"registry.method": "bm25", "evaluation.baselines": []})
    workspace.write_table("own.csv", demo_rows(40))
    with ui(workspace) as (url, instance, process):

        def skipped_because(reason, after):
            states = [state for state in instance.all_instigator_state() if state.instigator_name == "own_watch"]
            ticks = [
                tick for state in states for tick in instance.get_ticks(state.instigator_origin_id, state.selector_id)
            ]
            return max(
                (tick.tick_id for tick in ticks if tick.tick_id > after and reason in (tick.skip_reason or "")),
                default=0,
            )

        workspace.epr("add", "own", "own.csv")
        wait_for(lambda: "own" in partitions(url), "the new partition")
        workspace.epr("run", "own")
        with (workspace.folder / "epr.toml").open("a") as file:
            file.write("watch = true\n")
        tick = wait_for(lambda: skipped_because("Nothing has changed", 0), "a first tick")
        tick = wait_for(lambda: skipped_because("have not changed", tick), "a tick on the same file")
        workspace.write_table("own.csv", demo_rows(40)[::-1])
        wait_for(lambda: skipped_because("Nothing has changed", tick), "a tick on the reordered file")
        assert len(instance.get_runs()) == 1

        workspace.write_table("own.csv", demo_rows(50))
        assert wait_for(lambda: finished_runs(instance, 2), "the sensor's run")[0].is_success
        assert workspace.pipeline("own").registry.champion() == 2

        with (workspace.folder / "own.csv").open("a") as file:
            file.write('half,"saved')
        failed = wait_for(lambda: finished_runs(instance, 3), "the run on the cut-off file")[0]
        (failure, *_) = instance.all_logs(failed.run_id, of_type=dg.DagsterEventType.STEP_FAILURE)
        assert "line 52" in failure.dagster_event.step_failure_data.error.message
        assert workspace.pipeline("own").registry.champion() == 2

        family = psutil.Process(process.pid).children(recursive=True)
        # With Dagster's launcher gone first, its code servers have no parent through which to be found.
        next(child for child in family if "dev" in child.cmdline()).kill()
        process.send_signal(signal.SIGHUP)
        process.wait(90)
        assert not [child for child in family if _alive(child)]


def test_dagster_loads_the_workspace_file(workspace):
    program = str(Path(sys.executable).with_name("dagster"))
    workspace.process("definitions", "validate", "-w", str(ROOT / "workspace.yaml"), program=program)
