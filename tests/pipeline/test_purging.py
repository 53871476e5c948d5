"""Delete, run, `epr clean --purge`: no byte of what was deleted is left in the home."""

import json
import random
import shutil
import sys

import pytest

from epr_assets import PromptRetriever
from epr_assets.hashing import fingerprint
from epr_assets.runtime.corrections import CorrectionsFile
from epr_assets.runtime.example import Example
from epr_assets.tracking.server import TrackingServer
from tests.searching import holders
from tests.servers import fault, free_port, mock_server, strict_tool_caller
from tests.workspace import answers_http, copycat_lm, wait_for

CHAMPION = "models:/epr-own@champion"


def marker(*parts):
    """A word of letters that occurs nowhere else."""
    return "zq" + fingerprint(*parts).translate(str.maketrans("0123456789", "ghijklmnop"))


def rows(count):
    """Most outputs are labels, so that a classifier is trained. The others are their row's alone."""
    return [(f"{marker(n)} job{n % 10}", f"label{n % 10}" if n % 10 else marker(n, "output")) for n in range(count)]


@pytest.fixture
def project(workspace, ready):
    """The LM copies an example's output, so the cache's answers quote rows too."""
    with copycat_lm() as server:
        workspace.own(rows(120))
        workspace.configure({"lm.inference": "chat:copycat", "server.url": server.url, "prompt.answer_tokens": 40})
        workspace.requests = server.requests
        yield workspace


@pytest.mark.slow
def test_rows_deleted_from_every_split_leave_no_byte_and_what_is_current_stays(project):
    # Near-copies share a group, which must not be named by the text of the one that goes.
    twins = [("Twin order 1111", "label0"), ("twin order 2222", "label0")]
    project.own([*rows(120), *twins])
    project.configure({"evaluation.baselines": ["fixed", "vote"], "evaluation.size": 30})
    corrections = CorrectionsFile(project.folder / "own.corrections.jsonl")
    corrections.add(wrong := Example(marker("correction"), "label1"))
    corrections.add(Example("a correction that stays", "label2"))
    project.epr("run")
    project.epr("run", "--method", "bm25", "--set", "registry.method=bm25", "--set", "prompt.max_examples=2")
    pipeline, choose = project.pipeline("own"), random.Random(0)
    with TrackingServer(project.home).connected() as client:
        client.delete_model_version(
            "epr-own", str(min({*pipeline.registry.versions()} - {pipeline.registry.champion()}))
        )
    examples = pipeline.artifact("examples")
    shutil.copytree(examples.path, examples.path.with_name(".killed.0123.draft"))
    shutil.copytree(project.home.report, project.home.root / ".report.0123.draft")

    splits = (examples.pool, examples.holdout, pipeline.artifact("evaluation_set").examples)
    chosen = {one.input for split in splits for one in choose.sample(split, 2)}
    gone = [row for row in rows(120) if row[0] in chosen or row[1].startswith("zq")]
    texts = [word for row in gone for word in " ".join(row).split() if word.startswith("zq")]
    texts += [wrong.input, twins[0][0]]
    found = {path.name for path in holders(project.home.root, texts)}
    assert found >= {"pool.parquet", "verdicts.parquet", "pool.json", "report.html", "lm-cache.sqlite"}

    project.own([*(row for row in rows(120) if row not in gone), twins[1]])
    corrections.remove(wrong.id)
    project.epr("run")
    assert "Nothing was removed" in project.epr("clean", "--purge").stdout
    assert holders(project.home.root, texts)
    assert "cannot reach" in project.epr("clean", "--purge", "--yes").stdout
    assert holders(project.home.root, texts) == {}
    assert wrong.input not in corrections.path.read_text()
    served = {hit.input for hit in PromptRetriever.load(CHAMPION).select("job", 1000)}
    assert served == {row[0] for row in rows(120) if row not in gone} | {twins[1][0], "a correction that stays"}
    assert "nothing to compute" in project.epr("plan").stdout


def chat(customer, number):
    name = f"book_{marker(customer, 'tool')}"
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": json.dumps({"room": number % 3})}}
    turns = [
        {"role": "system", "content": f"You work for {marker(customer, 'system')}."},
        {"role": "user", "content": f"Book {marker(customer, number)}."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
    ]
    tool = {"type": "function", "function": {"name": name, "description": marker(customer, "description")}}
    return {"customer": marker(customer), "tools": [tool], "messages": turns}


@pytest.mark.slow
def test_a_customer_is_forgotten_with_its_tools_and_system_message_while_the_lm_is_down(workspace, ready):
    def log(*customers):
        lines = [json.dumps(chat(customer, number)) for customer in customers for number in range(40)]
        (workspace.folder / "log.jsonl").write_text("\n".join(lines))

    is_down = False
    with mock_server(lambda request: fault(503) if is_down else strict_tool_caller(request)) as server:
        log("alder", "birch")
        settings = {"lm.inference": "chat:caller", "server.url": server.url, "server.retries": 0}
        entry = {"train": "log.jsonl", "chat": "messages", "scope": "customer"}
        workspace.configure(settings | {"registry.method": "bm25", "prompt.answer_tokens": 64}, own=entry)
        workspace.epr("run", "--method", "bm25")
        texts = [marker("birch", *part) for part in [(), ("tool",), ("system",), ("description",), *zip(range(40))]]
        assert {path.name for path in holders(workspace.home.root, texts)} >= {"retriever.json", "lm-cache.sqlite"}

        log("alder")
        is_down = True
        workspace.epr("run", "--method", "bm25", "--set", "prompt.max_examples=1", code=2)
        asked = len(server.requests)
        assert "the champion, for a copy without 40 of its 80 rows" in workspace.epr("clean", "--purge", "--yes").stdout
        assert len(server.requests) == asked
    assert holders(workspace.home.root, texts) == {}
    champion = PromptRetriever.load(CHAMPION)
    assert len(champion.select("Book", 1000, scope=marker("alder"))) == 40
    assert [tool["function"]["description"] for tool in champion.tools_for(marker("alder"))] == [
        marker("alder", "description")
    ]


def test_added_rows_cost_no_result_version_or_reported_answer_also_after_a_clean(project):
    project.configure({"registry.method": "bm25"})
    earlier = project.compute("own", "bm25/evaluation", "promotion")[0].artifact("bm25/evaluation").path
    project.own(rows(140))
    pipeline, _ = project.compute("own", "bm25/evaluation", "promotion")
    project.epr("clean", "--yes")
    project.epr("clean", "--yes", "--purge")
    assert earlier.exists()
    assert pipeline.registry.versions() == [1, 2]
    shutil.rmtree(pipeline.artifact("bm25/predictions").path)
    asked = len(project.requests)
    assert project.compute("own", "bm25/predictions")[1] == ["bm25/predictions"]
    assert len(project.requests) == asked


def test_a_dataset_that_has_left_epr_toml_is_named_and_goes_once_its_model_is_deleted(project):
    project.configure({"registry.method": "bm25"})
    project.compute("own", "bm25/evaluation", "promotion")
    (project.folder / "epr.toml").write_text("")
    assert "delete epr-own in MLflow" in project.epr("clean", "--yes", "--purge").stdout
    assert PromptRetriever.load(CHAMPION).select("job1")
    with TrackingServer(project.home).connected() as client:
        client.delete_registered_model("epr-own")
    project.epr("clean", "--yes", "--purge")
    assert holders(project.home.root, [marker(n, *part) for n in range(120) for part in [(), ("output",)]]) == {}


@pytest.mark.slow
def test_an_mlflow_server_loses_the_files_of_live_and_of_deleted_versions(project, monkeypatch):
    port, served = free_port(), project.folder / "served"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    # The home's empty database spares the server its migrations.
    options = f"--backend-store-uri sqlite:///.epr/mlflow/mlflow.db --host 127.0.0.1 --port {port} --workers 1".split()
    with project.started("-m", "mlflow", "server", *options, "--artifacts-destination", served, program=sys.executable):
        wait_for(lambda: answers_http(f"http://127.0.0.1:{port}/health"), "MLflow")
        project.configure({"registry.method": "bm25"})
        for count in (119, 120):
            project.own(rows(count))
            pipeline, _ = project.compute("own", "promotion")
        with TrackingServer(project.home).connected() as client:
            client.delete_model_version("epr-own", "1")
        assert len(holders(served, [marker(0)])) == 2
        project.own(rows(120)[1:])
        project.epr("clean", "--purge", "--yes")
        assert holders(served, [marker(0)]) == {}
        assert pipeline.registry.versions() == [pipeline.registry.champion()] == [3]
        assert "Nothing to remove" in project.epr("clean", "--purge", "--yes").stdout
