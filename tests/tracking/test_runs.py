import csv
import re
import socket

import dagster as dg
import pytest

from dagster_project.instance import open_instance
from epr_assets import EprError, PromptRetriever
from epr_assets.hashing import fingerprint
from epr_assets.tracking import server as tracking_server
from epr_assets.tracking.server import TrackingServer
from tests.workspace import copycat_lm


@pytest.mark.slow
def test_the_terminal_json_csv_report_dagster_and_mlflow_agree_where_methods_differ(workspace, ready):
    workspace.own([(f"{fingerprint(n)} job{n % 10} {fingerprint(-n)}", f"label{n % 10}") for n in range(300)])
    with copycat_lm() as server:
        workspace.configure({"lm.inference": "chat:copycat", "server.url": server.url, "evaluation.size": 30})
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
