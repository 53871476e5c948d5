import json
import socket
import threading

import openai
import pytest

from epr_assets.server.guard import Access
from epr_assets.server.upstream import Upstream
from tests.servers import HOST, Response, answer, fault, mock_server

CHAT = "/faq/v1/chat/completions"
ASKED = {"model": "m", "messages": [{"role": "user", "content": "lock the shed"}]}
KEY = "sk-made/up-for-the-tests"
EVENTS = {"Content-Type": "text/event-stream"}


def upstream(url, key=KEY, timeout=30):
    return Upstream(url, timeout, "MY_KEY", key)


def address(listener):
    return f"http://{HOST}:{listener.getsockname()[1]}/v1"


def official(client, key="unused"):
    return openai.OpenAI(base_url=str(client.base_url.join("/faq/v1")), api_key=key, max_retries=0).chat.completions


def event(text):
    return f"data: {json.dumps({'choices': [{'delta': {'content': text}}]})}\n\n"


@pytest.mark.parametrize("key", [KEY, ""])
def test_the_official_client_is_answered_and_only_the_servers_key_goes_upstream(serve, retriever, key):
    with mock_server(lambda request: answer("done")) as mock:
        client = serve(upstream(mock.url, key), Access(HOST, "the-token"))
        reply = official(client, "the-token").create(
            **ASKED, seed=3, extra_headers={"X-Epr-Scope": "acme"}, extra_query={"to": "elsewhere"}
        )
    (sent,) = mock.requests
    assert reply.choices[0].message.content == "done"
    assert sent.body == ASKED | {"seed": 3, "messages": retriever.messages("lock the shed", scope="acme")}
    assert (sent.path, sent.authorization) == ("/v1/chat/completions", key and f"Bearer {key}")


def test_each_event_arrives_before_the_next_is_written(serve):
    arrived = threading.Event()

    def events():
        yield event("one")
        yield event("two" if arrived.wait(20) else "too late") + "data: [DONE]\n\n"

    with mock_server(lambda request: Response(events(), headers=EVENTS)) as mock:
        chunks = official(serve(upstream(mock.url))).create(**ASKED, stream=True)
        assert [arrived.set() or chunk.choices[0].delta.content for chunk in chunks] == ["one", "two"]


def test_errors_come_back_as_they_are_but_for_the_key(serve):
    escaped = KEY.replace("/", "\\/")
    replies = [
        fault(429, "slow down", 17),
        Response(f'{{"error": "{KEY} or {escaped}"}}', 500, {"X-Request-Id": KEY, "Set-Cookie": "a=b"}),
        Response({"error": KEY}),
        Response(iter([event("one"), f'data: {{"error": "{KEY[:9]}', f'{KEY[9:]}"}}\n\n']), headers=EVENTS),
        fault(401, f"Incorrect key {KEY[:8]}****{KEY[-4:]}"),
    ]
    with mock_server(lambda request: replies.pop(0)) as mock:
        client = serve(upstream(mock.url))
        limited, failed, disguised, streamed, denied = (client.post(CHAT, json=ASKED) for _ in range(5))
    assert (limited.status_code, limited.headers["Retry-After"]) == (429, "17")
    assert limited.json() == {"error": {"message": "slow down"}}
    assert (failed.status_code, failed.json()) == (500, {"error": "[key] or [key]"})
    assert (failed.headers["X-Request-Id"], "Set-Cookie" in failed.headers) == ("[key]", False)
    assert disguised.json() == {"error": "[key]"}
    assert streamed.text == event("one") + 'data: {"error": "[key]"}\n\n'
    assert (denied.status_code, "MY_KEY" in denied.text, KEY[:8] in denied.text) == (401, True, False)


def test_an_answer_that_holds_a_placeholder_key_is_left_alone(serve):
    with mock_server(lambda request: answer('none had an "error"')) as mock:
        reply = official(serve(upstream(mock.url, "none"))).create(**ASKED)
    assert reply.choices[0].message.content == 'none had an "error"'


def test_a_redirect_is_neither_followed_nor_passed_back(serve):
    with mock_server(lambda request: Response("", 307, {"Location": f"{mock.url}/moved"})) as mock:
        response = serve(upstream(mock.url)).post(CHAT, json=ASKED)
    assert (response.status_code, "Location" in response.headers, len(mock.requests)) == (502, False, 1)


def test_a_number_that_cannot_be_passed_on_is_refused(serve):
    with mock_server(lambda request: answer("done")) as mock:
        response = serve(upstream(mock.url)).post(CHAT, content=json.dumps(ASKED)[:-1] + ', "seed": 1e999}')
    assert (response.status_code, "too large" in response.text, mock.requests) == (400, True, [])


def test_an_upstream_that_is_down_slow_or_breaks_off_gives_an_error_that_the_client_reads(serve):
    with socket.socket() as silent:
        silent.bind((HOST, 0))
        with pytest.raises(openai.InternalServerError, match=r"502.*Is it running"):
            official(serve(upstream(address(silent)))).create(**ASKED)
        silent.listen()
        with pytest.raises(openai.InternalServerError, match=r"504.*timeout"):
            official(serve(upstream(address(silent), timeout=0.1))).create(**ASKED)
    replies = [Response(event("one") + "data: {", headers=kind | {"Content-Length": "999"}) for kind in ({}, EVENTS)]
    with mock_server(lambda request: replies.pop(0)) as mock:
        chat = official(serve(upstream(mock.url)))
        with pytest.raises(openai.InternalServerError, match="502"):
            chat.create(**ASKED)
        chunks = chat.create(**ASKED, stream=True)
        assert next(chunks).choices[0].delta.content == "one"
        with pytest.raises(openai.APIError, match="connection to server"):
            next(chunks)


@pytest.mark.parametrize("streaming", [False, True])
def test_a_client_that_leaves_closes_the_upstream_call(serve, streaming):
    with socket.create_server((HOST, 0)) as listener:
        listener.settimeout(30)
        client, body = serve(upstream(address(listener), timeout=300)), json.dumps(ASKED)
        with socket.create_connection((HOST, client.base_url.port), timeout=30) as caller:
            caller.sendall(
                f"POST {CHAT} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            call, _ = listener.accept()
            call.settimeout(30)
            start = call.recv(4)
            if streaming:
                call.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
                assert caller.recv(12) == b"HTTP/1.1 200"
        with call, call.makefile("rb") as until_it_is_closed:
            assert (start + until_it_is_closed.read()).startswith(b"POST /v1/chat/completions")
