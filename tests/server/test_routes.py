import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epr_assets import EprError
from epr_assets.server import app, guard
from epr_assets.server.guard import Access
from tests.servers import HOST

ASKED = {"input": "lock the shed"}
TOKEN = "a-token-of-the-tests"


def refusal(response):
    return response.status_code, response.json()["error"]["message"]


def test_the_routes_give_what_the_retriever_gives(serve, retriever):
    client = serve()
    assert client.get("/health").json() == {"versions": {"faq": 7}}
    assert client.post("/faq/prompt", json=ASKED).json() == {
        "prompt": "lock a gate\tlock(gate)\nlock the shed\tlock(shed)\nlock the shed\t",
        "stop": "\n",
        "version": 7,
    }
    for options in ({}, {"k": 0}, {"k": 1, "scope": "acme"}, {"min_score": 1}, {"scope": "Müller", "context": None}):
        found = {
            name: client.post(f"/faq/{name}", json=ASKED | options).json() for name in ("select", "prompt", "messages")
        }
        assert found["select"]["examples"] == [vars(hit) for hit in retriever.select("lock the shed", **options)]
        assert found["prompt"]["prompt"] == retriever.prompt("lock the shed", **options)
        assert found["messages"] == {"messages": retriever.messages("lock the shed", **options), "version": 7}
    assert "acme(shed)" in client.post("/faq/prompt", json=ASKED, headers={"X-Epr-Scope": "acme"}).text
    assert client.post("/faq/prompt", content=b'\xef\xbb\xbf{"input": "x"}').is_success


def test_bad_input_gets_a_4xx_that_names_the_cause(serve):
    client = serve()
    for body, cause in [
        (b"", "cannot be read as JSON"),
        (b'{"input": "x",}', "trailing comma"),
        (b'{"input": "\xff"}', "UTF-8"),
        (b'["x"]', "JSON object"),
        (b"{}", "input. Field required"),
        (b'{"input": 3}', "input. Input should be a valid string"),
        (b'{"input": "x", "scop": "acme"}', "Unknown field 'scop'"),
        (b'{"input": "x", "scope": ["acme"]}', "Bad value for scope"),
        (b'{"input": "x", "k": true}', "k. Input should be a valid integer"),
        (b'{"input": "x", "k": -1}', "greater than or equal to 0"),
        (b'{"input": "x", "k": 1' + b"0" * 400 + b"}", "less than or equal to 1000"),
        (b'{"input": "x", "min_score": NaN}', "cannot be read as JSON"),
        (b'{"input": "x", "min_score": 1e999}', "finite"),
        (b'{"input": "x", "context": 3}', "Bad value for context"),
        (b'{"input": "x", "context": [{"content": "y"}]}', "role"),
        (rb'{"input": "\ud83d"}', "lone surrogate"),
        (rb'{"input": "a\udc00b"}', "lone surrogate"),
        (b'{"input": ' + b"[" * 100_000, "nested too deeply"),
        (b'{"input": "' + b"word " * 300 + b'"}', "Shorten the input"),
        (b'{"input": "' + b"w" * 100_001 + b'"}', "too long: 100,001 characters"),
    ]:
        status, message = refusal(client.post("/faq/prompt", content=body))
        assert (status, cause in message) == (400, True), message
    assert refusal(client.post("/fak/select", json=ASKED)) == (404, "Unknown dataset 'fak'. Did you mean 'faq'?")
    for response, wanted, cause in [
        (client.post("/faq/choose", json=ASKED), 404, "/NAME/select"),
        (client.get("/faq/select"), 405, "POST"),
        (client.post("/faq/v1/chat/completions", json={}), 404, "server.url"),
        (client.post("/faq/select", json=ASKED, headers={"X-Epr-Scope": "Müller".encode()}), 400, "must be ASCII"),
        (client.post("/faq/select", json=ASKED | {"scope": "a"}, headers={"X-Epr-Scope": "b"}), 400, "one scope"),
    ]:
        assert (response.status_code, cause in refusal(response)[1]) == (wanted, True)


@pytest.mark.filterwarnings("ignore:This retriever's examples have no context")
def test_no_json_makes_a_route_fail(serve):
    client, keys = serve(), st.sampled_from(["role", "content", "text", "tool_calls", "function", "name"])
    values = st.recursive(
        st.none() | st.booleans() | st.integers() | st.text("a é\0", max_size=5) | st.just("user"),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
        max_leaves=6,
    )

    @given(st.dictionaries(st.sampled_from(["input", "context", "scope", "k", "min_score"]), values, max_size=2))
    def check(fields):
        assert client.post("/faq/messages", json=ASKED | fields).status_code in (200, 400)

    check()


@pytest.mark.parametrize(
    ("header", "start"),
    [("Content-Length: 9000000000", b""), ("Transfer-Encoding: chunked", (b"100000\r\n" + b" " * 2**20 + b"\r\n") * 5)],
    ids=["declared", "chunked"],
)
def test_too_large_a_body_is_refused_before_it_ends(serve, header, start):
    with socket.create_connection((HOST, serve().base_url.port), timeout=30) as connection:
        connection.sendall(f"POST /faq/select HTTP/1.1\r\nHost: {HOST}\r\n{header}\r\n\r\n".encode() + start)
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_slow_retrieval_holds_up_no_other_request(serve, monkeypatch):
    begun, released = threading.Event(), threading.Event()
    monkeypatch.setattr(app, "_select", lambda *_, **__: begun.set() or {"released": released.wait(20)})
    client = serve()
    with ThreadPoolExecutor(1) as threads:
        slow = threads.submit(client.post, "/faq/select", json=ASKED)
        assert begun.wait(30) and client.post("/faq/prompt", json=ASKED).is_success
        released.set()
        assert slow.result().json()["released"]


def test_a_fault_is_logged_by_its_place_and_without_the_request(serve, monkeypatch, caplog):
    monkeypatch.setattr(app, "_select", lambda _, text, **__: {}[text])
    monkeypatch.setattr(guard.log, "handlers", [caplog.handler])
    assert refusal(serve().post("/faq/select", json=ASKED))[0] == 500
    assert "KeyError" in caplog.text and "in respond" in caplog.text
    assert "shed" not in caplog.text


def test_metrics_count_requests_by_route_and_hold_no_text_of_a_caller(serve):
    client = serve()
    client.post("/faq/select", json={"input": "private", "scope": "private"})
    for path in ("/private/select", "/faq/private", "/faq/examples/private"):
        client.request("DELETE" if "examples" in path else "POST", path, json=ASKED)
    page = client.get("/metrics").text
    assert 'epr_requests_total{dataset="faq",route="select",status="200"} 1.0' in page
    assert 'epr_requests_total{dataset="faq",route="remove",status="403"} 1.0' in page
    assert 'epr_request_seconds_count{dataset="",route="select"} 1.0' in page
    assert ('epr_version{dataset="faq"} 7.0' in page, "private" in page) == (True, False)


def test_on_loopback_a_foreign_host_or_origin_is_refused(serve):
    client = serve()
    for host in ("localhost", "LOCALHOST:80", "127.0.0.1:1", "[::1]:8400"):
        assert client.get("/health", headers={"Host": host, "Origin": f"http://{host}"}).is_success
    for host in ("shop.example", "localhost.shop.example", "127.0.0.1.example:80", "localhost:80@shop.example", ""):
        for name, value in (("Host", host), ("Origin", f"https://{host}" if host else "null")):
            status, message = refusal(client.post("/faq/select", json=ASKED, headers={name: value}))
            assert (status, name in message) == (403, True)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "shop.example"])
def test_a_host_beyond_loopback_needs_a_token(host):
    with pytest.raises(EprError, match="EPR_SERVE_TOKEN"):
        Access(host)


@pytest.mark.parametrize(("host", "foreign"), [("0.0.0.0", 200), (HOST, 403)])
def test_where_there_is_a_token_every_route_needs_it(serve, host, foreign):
    client, right = serve(access=Access(host, TOKEN)), {"Authorization": f"Bearer {TOKEN}"}
    for wrong in (b"", b"Bearer", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", b"Bearer \xe9"):
        for response in (
            client.get("/metrics", headers={"Authorization": wrong}),
            client.post("/faq/select", json=ASKED, headers={"Authorization": wrong}),
        ):
            assert (response.status_code, TOKEN in response.text) == (401, False)
    assert client.post("/faq/select", json=ASKED, headers=right).is_success
    assert client.get("/health", headers=right | {"Host": "shop.example"}).status_code == foreign
