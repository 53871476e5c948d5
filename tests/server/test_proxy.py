import json
import socket
import threading

import openai
import pytest

from epr_assets.server.guard import Access
from tests.server.conftest import KEY, measured, official, upstream
from tests.servers import HOST, Response, answer, fault, mock_server, turn

CHAT = "/faq/v1/chat/completions"
ASKED = {"model": "m", "messages": [{"role": "user", "content": "lock the shed"}]}
EVENTS = {"Content-Type": "text/event-stream"}


def address(listener):
    return f"http://{HOST}:{listener.getsockname()[1]}/v1"


def completions(client, key="unused"):
    return official(client, key).chat.completions


def event(text):
    return f"data: {json.dumps({'choices': [{'delta': {'content': text}}]})}\n\n"


@pytest.mark.parametrize("key", [KEY, ""])
def test_the_official_client_is_answered_and_only_the_servers_key_goes_upstream(serve, retriever, key):
    with mock_server(lambda request: answer("done")) as mock:
        client = serve(upstream(mock.url, key), Access(HOST, "the-token"))
        reply = completions(client, "the-token").create(
            **ASKED, seed=3, extra_headers={"X-Epr-Scope": "acme"}, extra_query={"to": "elsewhere"}
        )
    (sent,) = mock.requests
    assert reply.choices[0].message.content == "done"
    assert sent.body == ASKED | {
        "seed": 3,
        "temperature": 0,
        "messages": retriever.messages("lock the shed", scope="acme"),
    }
    assert (sent.path, sent.authorization) == ("/v1/chat/completions", key and f"Bearer {key}")


def test_the_evaluated_fields_apply_only_where_the_request_is_silent(serve):
    fields = {"seed": 1, "max_tokens": 9, "tool_choice": "required"}
    with mock_server(lambda request: answer("done")) as mock:
        chat = completions(serve(upstream(mock.url, fields=fields)))
        chat.create(**ASKED)
        chat.create(**ASKED, temperature=1, seed=2, max_completion_tokens=5)
        completions(serve(upstream(mock.url, omit_fields=["temperature"]))).create(**ASKED)
    assert [{key: sent.body[key] for key in sent.body.keys() - ASKED.keys()} for sent in mock.requests] == [
        {"temperature": 0, "seed": 1, "max_tokens": 9},
        {"temperature": 1, "seed": 2, "max_completion_tokens": 5},
        {},
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_the_headers_trace_a_reply_to_its_version_and_examples(serve, retriever, stream):
    reply = Response(event("one") + "data: [DONE]", headers=EVENTS) if stream else answer("done")
    with mock_server(lambda request: reply) as mock:
        client = serve(upstream(mock.url))
        headers = client.post(CHAT, json=ASKED | {"stream": stream}).headers
    ids = ",".join(hit.id for hit in retriever.select("lock the shed", 2))
    assert [headers[f"X-Epr-{name}"] for name in ("Version", "Examples", "Answered-By")] == ["7", ids, "lm"]
    assert (measured(client, "added_tokens"), measured(client, "upstream_errors")) == (8, 0)


def test_if_choosing_examples_fails_the_request_goes_on_without_them_and_is_counted(serve, monkeypatch, caplog):
    monkeypatch.setattr("epr_assets.runtime.bm25.LexicalSearcher.rank", lambda _, query, *__: {}[query.input])
    monkeypatch.setattr("epr_assets.server.guard.log.handlers", [caplog.handler])
    with mock_server(lambda request: answer("done")) as mock:
        client = serve(upstream(mock.url))
        response = client.post(CHAT, json=ASKED)
        assert client.post(CHAT, json={"messages": "lock it"}).status_code == 400
    assert [sent.body for sent in mock.requests] == [ASKED | {"temperature": 0}]
    assert (response.status_code, response.headers["X-Epr-Examples"]) == (200, "")
    assert (measured(client, "retrieval_failures"), "KeyError" in caplog.text, "shed" in caplog.text) == (
        1,
        True,
        False,
    )


def test_a_20_mb_photo_and_custom_tool_calls_pass_through_unchanged(serve):
    photo = {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64," + "A" * (20 * 2**20 * 4 // 3)}}
    call = {"id": "a", "type": "custom", "custom": {"name": "shell", "input": "ls"}}
    turns = [
        {"role": "user", "content": [{"type": "text", "text": "lock the shed"}, photo]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "shed.txt"},
    ]
    tools = [{"type": "custom", "custom": {"name": "shell"}}]
    with mock_server(lambda request: turn("tool_calls", tool_calls=[call])) as mock:
        reply = completions(serve(upstream(mock.url))).create(model="m", messages=turns, tools=tools)
    (sent,) = mock.requests
    assert (sent.body["messages"][-3:] == turns, sent.body["tools"]) == (True, tools)
    assert {"role": "assistant", "content": "lock(shed)"} in sent.body["messages"]
    assert reply.choices[0].message.tool_calls[0].custom.input == "ls"


def test_the_models_are_the_upstream_servers(serve):
    with mock_server(answer, {"/v1/models": Response({"object": "list", "data": [{"id": "m"}]})}) as mock:
        assert [model.id for model in official(serve(upstream(mock.url))).models.list()] == ["m"]


def test_a_chat_that_a_strict_template_refuses_is_sent_again_as_evaluation_sends_it(serve):
    def mistral(request):
        roles = "".join(one["role"][0] for one in request.body["messages"])
        return fault(400, "roles must alternate") if "uu" in roles else answer("done")

    asked = ASKED | {"messages": ASKED["messages"] * 2}
    with mock_server(mistral) as mock:
        client = serve(upstream(mock.url))
        assert [client.post(CHAT, json=asked).status_code for _ in range(2)] == [200, 200]
    assert (len(mock.requests), measured(client, "upstream_errors")) == (3, 0)


@pytest.mark.parametrize("cut", ["", 'data: {"choices": [{"finish_reason": "stop"', event("two").strip()])
def test_a_stream_that_breaks_off_without_chunked_encoding_ends_with_an_error_event(serve, cut):
    with mock_server(lambda request: Response(event('"finish_reason": "stop"') + cut, headers=EVENTS)) as mock:
        client = serve(upstream(mock.url))
        with pytest.raises(openai.APIError, match="before the answer was complete"):
            list(completions(client).create(**ASKED, stream=True))
    assert measured(client, "upstream_errors") == 1


@pytest.mark.parametrize("end", ["data: [DONE]", 'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\n'])
def test_either_sign_of_its_end_makes_a_stream_whole(serve, end):
    with mock_server(lambda request: Response(event("error") + end, headers=EVENTS)) as mock:
        client = serve(upstream(mock.url))
        assert client.post(CHAT, json=ASKED).text.strip() == (event("error") + end).strip()
    assert measured(client, "upstream_errors") == 0


def test_each_event_arrives_before_the_next_is_written(serve):
    arrived = threading.Event()

    def events():
        yield event("one")
        yield event("two" if arrived.wait(20) else "too late") + "data: [DONE]\n\n"

    with mock_server(lambda request: Response(events(), headers=EVENTS)) as mock:
        chunks = completions(serve(upstream(mock.url))).create(**ASKED, stream=True)
        assert [arrived.set() or chunk.choices[0].delta.content for chunk in chunks] == ["one", "two"]


def test_errors_come_back_as_they_are_but_for_the_key(serve):
    escaped = KEY.replace("/", "\\/")
    replies = [
        fault(429, "slow down", 17),
        Response(f'{{"error": "{KEY} or {escaped}"}}', 500, {"X-Request-Id": KEY, "Set-Cookie": "a=b"}),
        Response({"error": KEY}),
        Response(iter([event("one"), f'data: {{"error": "{KEY[:9]}', f'{KEY[9:]}"}}\n\n']), headers=EVENTS),
        fault(401, f"Incorrect key {KEY[:8]}****{KEY[-4:]}"),
        fault(403, "Your input was flagged for violence"),
    ]
    with mock_server(lambda request: replies.pop(0)) as mock:
        client = serve(upstream(mock.url))
        limited, failed, disguised, streamed, denied, flagged = (client.post(CHAT, json=ASKED) for _ in range(6))
    assert measured(client, "upstream_errors") == 6
    assert (flagged.status_code, "violence" in flagged.text, flagged.headers["X-Epr-Version"]) == (403, True, "7")
    assert (limited.status_code, limited.headers["Retry-After"]) == (429, "17")
    assert limited.json() == {"error": {"message": "slow down"}}
    assert (failed.status_code, failed.json()) == (500, {"error": "[key] or [key]"})
    assert (failed.headers["X-Request-Id"], "Set-Cookie" in failed.headers) == ("[key]", False)
    assert disguised.json() == {"error": "[key]"}
    assert streamed.text == event("one") + 'data: {"error": "[key]"}\n\n'
    assert (denied.status_code, "MY_KEY" in denied.text, KEY[:8] in denied.text) == (401, True, False)


def test_an_answer_that_holds_a_placeholder_key_is_left_alone(serve):
    with mock_server(lambda request: answer('none had an "error"')) as mock:
        reply = completions(serve(upstream(mock.url, "none"))).create(**ASKED)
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
            completions(serve(upstream(address(silent)))).create(**ASKED)
        silent.listen()
        with pytest.raises(openai.InternalServerError, match=r"504.*timeout"):
            completions(serve(upstream(address(silent), timeout=0.1))).create(**ASKED)
    replies = [Response(event("one") + "data: {", headers=kind | {"Content-Length": "999"}) for kind in ({}, EVENTS)]
    with mock_server(lambda request: replies.pop(0)) as mock:
        chat = completions(serve(upstream(mock.url)))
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
