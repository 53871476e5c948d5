import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.registered import register
from tests.servers import HOST, answer, fault, free_port, mock_server
from tests.workspace import answers_http, wait_for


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
    monkeypatch.setenv("OPENAI_API_KEY", "the-same")
    with mock_server(lambda request: answer("done")) as mock:
        ready.configure({"server.url": mock.url})
        assert "a secret of its own" in message()

    monkeypatch.delenv("EPR_SERVE_TOKEN")
    monkeypatch.setattr("epr_assets.server.app.listen", lambda *_: pytest.fail("It must not bind."))
    assert "EPR_SERVE_TOKEN" in message("--host", "0.0.0.0")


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
