import csv
import re
import socket

import dagster as dg
import pytest

from dagster_project.instance import open_instance
from epr_assets import EprError, PromptRetriever
from epr_assets.hashing import fingerprint
from epr_assets.store import Artifact, Manifest, Summary
from epr_assets.tracking import server as tracking_server
from epr_assets.tracking.runs import Subject, track
from epr_assets.tracking.server import TrackingServer
from tests.servers import Response, mock_server
from tests.workspace import copycat_lm


@pytest.mark.slow
def test_the_terminal_json_csv_report_dagster_and_mlflow_agree_where_methods_differ(workspace, ready):
    workspace.own([(f"{fingerprint(n)} job{n % 10} {fingerprint(-n)}", f"label{n % 10}") for n in range(300)])
    with copycat_lm() as server:
        workspace.configure({"lm.inference": "chat:copycat", "server.url": server.url, "evaluation.size": 30})
        workspace.configure({"registry.method": "epr", "evaluation.baselines": ["random"]})
        printed = workspace.json("run")
        terminal = workspace.epr("run").stdout
    results, pipeline = {row["method"]: row for row in printed["results"]}, workspace.pipeline("own")
    assert results["epr"]["value"] < results["bm25"]["value"]
    with (workspace.home.report / "results.csv").open(encoding="utf-8-sig") as file:
        table = {row["method"]: row for row in csv.DictReader(file)}
    rows = re.findall(r"(?s)<tr.*?</tr>", (workspace.home.report / "report.html").read_text())
    page = [re.sub(r"<[^>]+>", " ", row).split() for row in rows]

    with open_instance(workspace.home) as instance, TrackingServer(workspace.home).connected() as client:

        def shown(*key):
            return instance.get_latest_materialization_event(dg.AssetKey(key)).asset_materialization.metadata

        side_by_side = {record.data["method"]: record.data for record in shown("report")["methods"].records}
        for method, row in results.items():
            percent, interval = f"{row['value'] * 100:.1f}", f"{row['low'] * 100:.1f} to {row['high'] * 100:.1f}"
            assert re.search(rf"(?m)^{method} +{percent} +{interval} ", terminal)
            assert any(method in cells and percent in cells for cells in page)
            for name in ("value", "low", "high", "difference_to_bm25", "difference_to_bm25_low", "p"):
                assert table[method][name] == ("" if row[name] is None else str(row[name]))
            assert shown(method, "evaluation")["accuracy"].value == round(row["value"], 4)
            assert side_by_side[method]["95% interval"] == interval

            run = client.get_run(row["run_id"])
            for end, name in (("", "value"), ("_low", "low"), ("_high", "high")):
                history = client.get_metric_history(row["run_id"], f"em_chat_copycat{end}")
                assert [metric.value for metric in history] == [row[name]]
            assert (
                run.data.metrics["mean_tokens"] == pipeline.artifact(f"{method}/prompts").summary.values["mean_tokens"]
            )
            assert run.data.tags["prompts.fingerprint"] == pipeline.fingerprint(f"{method}/prompts")
            (used,) = run.inputs.dataset_inputs
            assert (used.dataset.name, used.dataset.digest) == ("own", pipeline.fingerprint("examples"))
        assert client.get_experiment_by_name("epr-own").tags["mlflow.experimentKind"] == "custom_model_development"
    assert [warning for warning in printed["warnings"] if "epr/evaluation: Against bm25: worse" in warning]


def test_a_server_that_accepts_and_never_replies_is_given_up_on(monkeypatch):
    monkeypatch.setattr(tracking_server, "_PATIENCE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(EprError, match="no reply"):
            PromptRetriever.load("models:/epr-demo@champion")


def test_promotions_counts_leave_the_results_alone_and_each_run_is_named_by_what_sets_it_apart(ready):
    def counted(key, answers):
        facts = Summary(values={"answers": answers, "answers_cut_off": answers // 10})
        return Artifact(
            ready.folder, Manifest(dataset="own", key=key, fingerprint=key, reads={}, needs={}, facts=facts)
        )

    def logged(result, shots, artifacts=()):
        subject = Subject("own", "bm25", result, "data", {"prompt.max_examples": shots, "profile": "quick"}, {})
        with server.connected() as client:
            return client.get_run(track(server, subject, artifacts).run_id)

    server = TrackingServer(ready.home)
    first = logged("aaaaaaaa", 8, [counted("bm25/predictions", 100), counted("promotion", 30)])
    counts = {name: value for name, value in first.data.metrics.items() if "answers" in name}
    assert counts == {"answers": 100, "answers_cut_off": 10, "promotion_answers": 30, "promotion_answers_cut_off": 3}
    names = [run.info.run_name for run in (first, logged("bbbbbbbb", 2), logged("cccccccc", 8))]
    assert names == ["bm25 (aaaaaa)", "bm25 prompt.max_examples=2 (bbbbbb)", "bm25 (cccccc)"]


def test_on_databricks_an_experiment_is_a_path_in_the_users_own_folder(ready, monkeypatch):
    pages = {
        "/api/2.0/preview/scim/v2/Me": Response({"userName": "user@example.com"}),
        "/api/2.0/mlflow/experiments/get-by-name": Response({"error_code": "RESOURCE_DOES_NOT_EXIST"}, 404),
    }
    with mock_server(lambda _: Response({"experiment_id": "7"}), pages) as workspace:
        host = workspace.url.removesuffix("/v1")
        for name, value in {"HOST": host, "TOKEN": "token", "AUTH_TYPE": "pat"}.items():
            monkeypatch.setenv(f"DATABRICKS_{name}", value)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
        with (server := TrackingServer(ready.home)).connected() as client:
            assert server.experiment(client, "epr-faq") == "7"
    (created,) = workspace.requests
    assert (created.body["name"], created.body.get("artifact_location")) == ("/Users/user@example.com/epr-faq", None)
    assert server.link("experiments/7") == f"{host}/ml/experiments/7"
