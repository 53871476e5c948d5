"""The Responses API, and the vote's replies on both APIs, as OpenAI's client reads them."""

import json
from dataclasses import replace

import openai
import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response as ResponseObject

from epr_assets.runtime.example import Example
from epr_assets.runtime.retriever import Retriever
from epr_assets.runtime.template import Template
from epr_assets.runtime.vote import Certificate
from epr_assets.server.guard import Access
from tests.registered import bm25_parts
from tests.server.conftest import measured, official, upstream
from tests.servers import HOST, Response, answer, mock_server

LOCK = '{"name": "lock", "arguments": {"thing": "shed"}}'
FUNCTION = {"name": "lock", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": FUNCTION}]
POOL = [Example("lock the shed", LOCK), Example("bolt my shed", LOCK), Example("hello there", "Hi.")]
POOL += [Example("hello again", "Hi."), Example("dim a lamp", "No.")]
EVENTS = {"Content-Type": "text/event-stream"}


def user(content):
    return {"role": "user", "content": content}


def agent(pattern=Template.pattern, certificate=None):
    searcher, packer = bm25_parts(POOL, Template(pattern, "Help.", tools=TOOLS))
    return Retriever(searcher, replace(packer, max_examples=1, certificate=certificate), 3)


@pytest.fixture
def lm():
    with mock_server(lambda request: answer("from the LM")) as mock:
        yield mock


@pytest.fixture
def voting(serve, lm):
    return serve(upstream(lm.url), Access(HOST, edit_token="edit"), agent(certificate=Certificate(0.02, 0.01)))


def test_a_response_gains_the_instruction_tools_examples_and_evaluated_fields(serve, lm):
    fields = {"reasoning_effort": "low", "max_tokens": 9, "seed": 1, "top_k": 2}
    fields["response_format"] = {"type": "json_schema", "json_schema": {"name": "n", "schema": {}}}
    client = serve(upstream(lm.url, fields=fields), retriever=agent("Say: {input}\t{output}\n"))
    official(client).responses.create(model="m", input="lock a shed")
    assert lm.requests[0].path == "/v1/responses"
    assert lm.requests[0].body == {
        "model": "m",
        "input": [
            {"role": "system", "content": "Help."},
            user("Say: lock the shed"),
            {"type": "function_call", "call_id": "call00001", "name": "lock", "arguments": '{"thing": "shed"}'},
            {"type": "function_call_output", "call_id": "call00001", "output": "ok"},
            user("Say: lock a shed"),
        ],
        "tools": [{"type": "function", "strict": False, **FUNCTION}],
        "temperature": 0,
        "reasoning": {"effort": "low"},
        "max_output_tokens": 9,
        "top_k": 2,
        "text": {"format": {"type": "json_schema", "name": "n", "schema": {}}},
    }


def test_a_responses_own_items_arrive_unchanged_together_and_last(serve, lm):
    items = [
        user([{"type": "input_text", "text": "hello there"}, {"type": "input_image", "image_url": "data:,"}]),
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "abc"},
        {"type": "custom_tool_call", "call_id": "a", "name": "shell", "input": "ls"},
        {"type": "custom_tool_call_output", "call_id": "a", "output": "none"},
    ]
    own = {"model": "m", "instructions": "Mine.", "tools": [{"type": "custom", "name": "shell"}], "temperature": 1}
    responses = official(serve(upstream(lm.url), retriever=agent())).responses
    responses.create(input=items, **own)
    responses.create(input="yes", previous_response_id="resp_1", **own)
    whole, continued = (sent.body for sent in lm.requests)
    assert whole["input"][:2] == [user("hello there"), {"role": "assistant", "content": "Hi."}]
    assert whole | {"input": whole["input"][-4:]} == own | {"input": items}
    assert continued == own | {"input": "yes", "previous_response_id": "resp_1"}


def test_a_server_that_takes_no_tools_gets_them_as_text(serve, lm):
    client = serve(upstream(lm.url, omit_fields=["tools"]), retriever=agent())
    official(client).chat.completions.create(model="m", messages=[user("lock the shed")])
    system, _, shown, _ = (sent := lm.requests[0].body)["messages"]
    assert ("tools" in sent, "lock()" in system["content"], shown["content"]) == (False, True, LOCK)


@pytest.mark.parametrize("last", ["response.completed", "response.in_progress"])
def test_a_streamed_response_is_relayed_and_ends_with_an_error_unless_it_is_complete(serve, last):
    events = "".join(f"event: {kind}\ndata: {json.dumps({'type': kind})}\n\n" for kind in ("response.created", last))
    with mock_server(lambda request: Response(events, headers=EVENTS)) as mock:
        stream = official(serve(upstream(mock.url))).responses.create(model="m", input="lock it", stream=True)
        assert [next(stream).type, next(stream).type] == ["response.created", last]
        if last == "response.completed":
            assert not list(stream)
        else:
            with pytest.raises(openai.APIError, match="before the answer was complete"):
                next(stream)


def test_the_vote_answers_a_chat_at_once_streamed_or_not(voting, lm):
    chat, messages = official(voting).chat.completions, []
    for text in ("hello", "lock my shed"):
        raw = chat.with_raw_response.create(model="m", messages=[user(text)])
        whole = ChatCompletion.model_validate_json(raw.text).choices[0]
        with chat.stream(model="m", messages=[user(text)], stream_options={"include_usage": True}) as stream:
            streamed = stream.get_final_completion()
        assert (streamed.usage.total_tokens, streamed.choices[0].finish_reason) == (0, whole.finish_reason)
        messages += [whole.message, streamed.choices[0].message]
    assert [message.content for message in messages] == ["Hi.", "Hi.", None, None]
    calls = [call for message in messages[2:] for call in message.tool_calls]
    assert [(call.function.name, call.function.arguments) for call in calls] == [("lock", '{"thing": "shed"}')] * 2
    assert (whole.finish_reason, calls[0].id != calls[1].id) == ("tool_calls", True)
    assert (raw.headers["X-Epr-Answered-By"], raw.headers["X-Epr-Version"]) == ("vote", "3")
    assert set(raw.headers["X-Epr-Examples"].split(",")) == {POOL[0].id, POOL[1].id}
    assert (lm.requests, measured(voting, "lm_calls_saved")) == ([], 4)


def test_the_vote_answers_a_response_at_once_streamed_or_not(voting, lm):
    responses, outputs = official(voting).responses, []
    for text in ("hello", "lock my shed"):
        whole = ResponseObject.model_validate_json(responses.with_raw_response.create(model="m", input=text).text)
        with responses.stream(model="m", input=text) as stream:
            outputs += [whole.output_text, "".join(event.delta for event in stream if event.type.endswith(".delta"))]
            assert [item.type for item in stream.get_final_response().output] == [whole.output[0].type]
    assert (outputs, whole.output[0].name, lm.requests) == (["Hi.", "Hi.", "", '{"thing": "shed"}'], "lock", [])

    result = {"type": "function_call_output", "call_id": whole.output[0].call_id, "output": "locked"}
    responses.create(model="m", input=[user("lock my shed"), whole.output[0].to_dict(), result])
    assert "id" not in lm.requests[0].body["input"][-2]
    with pytest.raises(openai.BadRequestError, match="no server has stored it"):
        responses.create(model="m", input=[result], previous_response_id=whole.id)


def test_the_lm_answers_where_the_votes_reply_is_not_what_the_request_allows(voting):
    other, lock = [{"type": "function", "function": {"name": "dim"}}], {"messages": [user("lock my shed")]}
    photo = [{"type": "text", "text": "hello"}, {"type": "image_url", "image_url": {"url": "data:,"}}]

    def answered_by(options):
        response = voting.post("/faq/v1/chat/completions", json={"messages": [user("hello")]} | options)
        return response.headers["X-Epr-Answered-By"]

    for options in (
        lock | {"tools": []},
        lock | {"tools": other},
        lock | {"tools": [{"type": "custom", "custom": {"name": "lock"}}]},
        lock | {"tool_choice": "none"},
        lock | {"tools": TOOLS + other, "tool_choice": other[0]},
        {"tool_choice": "required"},
        {"messages": [user(photo)]},
        {"messages": [user("nothing like it")]},
        {"response_format": {"type": "json_object"}},
        {"n": 2},
        {"logprobs": True},
    ):
        assert answered_by(options) == "lm", options
    for options in (lock | {"tools": TOOLS, "tool_choice": TOOLS[0]}, {"tool_choice": "none", "tools": [], "n": 1}):
        assert answered_by(options) == "vote", options
    assert measured(voting, "retrieval_failures") == 0


def test_a_corrected_input_never_gets_the_votes_old_answer(voting):
    voting.post("/faq/examples", json={"input": "hello", "output": "Ahoy."}, headers={"Authorization": "Bearer edit"})
    reply = official(voting).chat.completions.create(model="m", messages=[user("hello")])
    assert reply.choices[0].message.content == "Ahoy."


def test_a_call_that_is_typed_in_another_spelling_is_stored_as_a_logs_is(voting):
    body = {"input": "shut it", "output": '{"arguments":{"thing":"shed"},\n"name":"lock"}'}
    stored = voting.post("/faq/examples", json=body, headers={"Authorization": "Bearer edit"})
    assert stored.json() == {"id": Example("shut it", LOCK).id}
