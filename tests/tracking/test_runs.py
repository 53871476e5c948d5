import json

import pytest

from epr_assets.tracking.runs import _log
from epr_assets.tracking.server import TrackingServer
from tests.workspace import copycat_lm

LABEL = "em_chat_copycat"


@pytest.fixture
def compared(workspace):
    """BM25 gets these right; an encoder that has hardly trained does not."""
    workspace.own([(f"please do job{n % 10} for case{n}", f"label{n % 10}") for n in range(150)])
    with copycat_lm() as server:
        workspace.configure({"lm.inference": "chat:copycat", "server.url": server.url})
        results = {row["method"]: row for row in workspace.json("run")["results"]}
        assert results["epr"]["value"] < results["bm25"]["value"]
        yield results


def assert_own_figures(workspace, results):
    run = workspace.pipeline("own")
    with TrackingServer(workspace.home).connected() as client:
        for method, row in results.items():
            data = client.get_run(row["run_id"]).data
            assert (data.metrics[LABEL], data.metrics[f"{LABEL}_low"]) == (row["value"], row["low"])
            assert data.metrics["mean_tokens"] == run.artifact(f"{method}/prompts").summary.values["mean_tokens"]
            assert data.tags["prompts.fingerprint"] == run.fingerprint(f"{method}/prompts")


def test_a_run_holds_only_its_own_methods_figures(workspace, compared):
    assert_own_figures(workspace, compared)


def test_the_next_run_repairs_a_run_that_holds_those_of_bm25(workspace, compared):
    run = workspace.pipeline("own")
    with TrackingServer(workspace.home).connected() as client:
        for asset in ("prompts", "predictions", "evaluation"):
            _log(client, compared["epr"]["run_id"], run.artifact(f"bm25/{asset}"))
    for path in workspace.home.mlflow.glob("receipts/*/*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"own_figures": False}))
    workspace.epr("run", "--method", "random")
    assert_own_figures(workspace, compared)
