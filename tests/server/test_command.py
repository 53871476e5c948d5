"""`epr serve`, `epr correct` and `epr prompt`, over a real registry."""

import itertools
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
import requests

from epr_assets import PromptRetriever
from epr_assets.runtime.example import Example
from epr_assets.runtime.retriever import Retriever
from tests.registered import bm25_parts, register
from tests.servers import HOST, answer, fault, free_port, mock_server
from tests.workspace import answers_http, demo_rows, wait_for


def test_mistakes_at_the_start_get_a_plain_message(ready, monkeypatch):
    def message(*arguments):
        return ready.epr("serve", "--port", str(free_port()), *arguments, code=2).stderr

    monkeypatch.delenv("EPR_SERVE_TOKEN", raising=False)
    assert "No dataset has a champion" in message()
    with socket.create_server((HOST, 0)) as taken:
        assert "is taken" in message("--port", str(taken.getsockname()[1]))
    registry, version = register(ready.home, "shed", "one")
    registry.promote(version)
    assert "'demo' has no champion" in message("shed", "demo")

    monkeypatch.setenv("EPR_SERVE_TOKEN", "the-same")
    monkeypatch.setenv("KEY", "the-same")
    with mock_server(lambda request: answer("done")) as mock:
        ready.configure({"server.url": mock.url, "server.key_variable": "KEY"})
        assert "a secret of its own" in message()

    monkeypatch.delenv("EPR_SERVE_TOKEN")
    monkeypatch.setattr("epr_assets.server.app.listen", lambda *_: pytest.fail("It must not bind."))
    assert "EPR_SERVE_TOKEN" in message("--host", "0.0.0.0")


def test_prompt_says_when_the_scope_has_no_examples(workspace, monkeypatch):
    retriever = Retriever(*bm25_parts([Example("lock the shed", "lock(shed)", scope="Acme")]), 1)
    monkeypatch.setattr("dagster_project.commands.serve._champion", lambda _: retriever)
    assert "No example is in this scope" in workspace.epr("prompt", "shed", "lock", "--scope", "acme").stderr
    assert not workspace.epr("prompt", "shed", "other words", "--scope", "Acme").stderr


def test_a_correction_reaches_a_loaded_retriever_and_outlasts_a_new_champion_and_a_rollback(ready):
    ready.configure({}, shed={"train": "data/shed.csv"})
    (ready.folder / "data").mkdir()
    registry, first = register(ready.home, "shed", "one")
    registry.promote(first)
    loaded = PromptRetriever.load("models:/epr-shed@champion")
    right, gate = Example("lock the shed", "right"), Example("open the gate", "one")

    assert right.id in ready.epr("correct", "shed", "lock the shed", "right").stdout
    assert (ready.folder / "data/shed.corrections.jsonl").exists()
    listed = ready.epr("prompt", "shed", "lock the shed", "--ids").stdout.splitlines()
    assert listed[:2] == ["Version 1, answered by lm. Best first:", f"{right.id}  'lock the shed' -> 'right'"]
    ready.epr("correct", "shed", "--remove", gate.id)
    assert "No example has the id" in ready.epr("correct", "shed", "--remove", gate.id, code=2).stderr
    assert "INPUT and an OUTPUT" in ready.epr("correct", "shed", "lock", "the", "shed", code=2).stderr

    _, second = register(ready.home, "shed", "two")
    for version, outputs in [(first, ["right", "one"]), (second, ["right", "two", "two"]), (first, ["right", "one"])]:
        registry.promote(version)
        loaded.refresh()
        assert [hit.output for hit in loaded.select("lock the shed")] == outputs
    assert "right" not in PromptRetriever.load("models:/epr-shed/1").prompt("lock the shed")


@pytest.mark.slow
def test_no_acknowledged_correction_is_lost_to_kill_9_a_restart_or_a_new_champion(ready, monkeypatch, tmp_path):
    ready.own(demo_rows(40))
    ready.configure({"registry.method": "bm25", "holdout.size": 0})
    ready.compute("own", "promotion")
    ports, acknowledged, done = [free_port(), free_port()], {}, threading.Event()

    def start(port):
        process = servers.enter_context(ready.started("serve", "--port", str(port), EPR_EDIT_TOKEN="edit"))
        wait_for(lambda: answers_http(f"http://{HOST}:{port}/health"), "the server")
        return process

    def correct(client):
        for number in itertools.takewhile(lambda _: not done.wait(0.2), itertools.count()):
            url = f"http://{HOST}:{ports[client % 2]}/own/examples"
            body = {"input": f"word{client}x{number}", "output": f"say({number})"}
            with suppress(requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
                reply = requests.post(url, json=body, headers={"Authorization": "Bearer edit"}, timeout=120)
                acknowledged[reply.json()["id"]] = body["input"]

    def let_more_arrive():
        count = len(acknowledged)
        wait_for(lambda: len(acknowledged) > count + 10, "corrections")

    def ask(port, **body):
        return requests.post(f"http://{HOST}:{port}/own/select", json=body, timeout=60).json()

    with ExitStack() as servers, ThreadPoolExecutor(4) as threads:
        try:
            victim, _ = map(start, ports)
            clients = threads.map(correct, range(4))
            let_more_arrive()
            victim.kill()
            victim.wait()
            start(ports[0])
            before_the_run = set(acknowledged)
            run, _ = ready.compute("own", "promotion")
            wait_for(lambda: all(ask(port, input="x")["version"] == 2 for port in ports), "the new champion")
            let_more_arrive()
        finally:
            done.set()
        list(clients)
        for (example_id, text), port in itertools.product(acknowledged.items(), ports):
            assert ask(port, input=text, k=1)["examples"][0]["id"] == example_id
    assert before_the_run <= {row.id for row in run.registry.rows(2)} and len(before_the_run) < len(acknowledged)

    # An application in another folder finds the corrections through the registry.
    monkeypatch.setenv("EPR_HOME", str(ready.home.root))
    monkeypatch.chdir(tmp_path.parent)
    example_id, text = acknowledged.popitem()
    assert PromptRetriever.load("models:/epr-own@champion").select(text, 1)[0].id == example_id


@pytest.mark.slow
def test_the_process_serves_every_champion_follows_them_and_logs_no_text_or_key(ready):
    for dataset in ("shed", "demo"):
        registry, version = register(ready.home, dataset, "one")
        registry.promote(version)
    register(ready.home, "demo", "two")
    port, key = free_port(), "sk-made-up-for-the-tests"
    url, asked = f"http://{HOST}:{port}", {"messages": [{"role": "user", "content": "lock the private shed"}]}

    def chat(dataset):
        return requests.post(f"{url}/{dataset}/v1/chat/completions?private", json=asked, timeout=60)

    def ask_until_it_has_moved(_):
        return wait_for(lambda: chat("demo").json()["choices"][0]["text"] == "two", "the new champion", 60, 0.02)

    with (
        mock_server(lambda request: answer(request.body["messages"][-2]["content"])) as copycat,
        mock_server(lambda request: fault(500, f"{request.authorization} {request.body}")) as failing,
    ):
        ready.configure(
            {"server.url": failing.url, "server.key_variable": "KEY"}, demo={"server": {"url": copycat.url}}
        )
        with ready.started("serve", "--port", str(port), KEY=key) as process, ThreadPoolExecutor(4) as threads:
            wait_for(lambda: answers_http(f"{url}/health"), "the server", 120)
            assert chat("demo").json()["choices"][0]["text"] == "one"
            asking = threads.map(ask_until_it_has_moved, range(4))
            registry.promote(2)
            assert all(asking)
            assert requests.get(f"{url}/health", timeout=60).json() == {"versions": {"demo": 2, "shed": 1}}
            assert "Bearer [key]" in chat("shed").text
            assert requests.post(f"{url}/demo/prompt", json={"input": "private " * 999}, timeout=60).status_code == 400
    log = (ready.folder / "started.log").read_text()
    assert (process.returncode, "Moved to version 2" in log) == (0, True), log
    assert not [word for word in ("private", key, "Traceback") if word in log], log
