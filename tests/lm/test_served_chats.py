"""Tool calls, request fields and faulty replies of a served chat LM, and how they are cached."""

from contextlib import ExitStack, closing

import pytest

from epr_assets import hashing
from epr_assets.errors import EprError, TransientError
from epr_assets.lm.base import count_faults
from epr_assets.lm.cache import CachedServedLM, ResultCache
from epr_assets.lm.served.lm import ServedLM
from epr_assets.runtime.example import Example
from epr_assets.runtime.template import Template
from tests.servers import Response, answer, broken_rule, fault, mock_server, strict_tool_caller, turn

TOOLS = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in ("ring", "stop")]
RING, STOP = '{"name": "ring", "arguments": {"at": "九"}}', '{"name": "stop", "arguments": {}}'
MALFORMED = {"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}
FUNCTION = {"name": "ring", "arguments": '{"at":"九"}'}


def chat(query="q", *outputs, tools=()):
    return Template(instruction="Help.", tools=tools).messages([Example("i", o) for o in outputs], Example(query))


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(respond, pages=None, **options):
            mock = stack.enter_context(mock_server(respond, pages))
            lm = ServedLM("m", api="chat", url=mock.url, concurrency=1, **{"retries": 0} | options)
            return stack.enter_context(closing(lm)), mock.requests

        yield start


@pytest.fixture
def cache(tmp_path):
    with closing(ResultCache(tmp_path / "cache.sqlite")) as opened:
        yield opened


def test_examples_go_out_as_calls_in_an_order_that_openai_accepts(serve):
    lm, requests = serve(strict_tool_caller)
    both = f"[{RING}, {STOP}]"
    assert lm.generate([chat("q", both, "Hello.", STOP, tools=TOOLS)], tools=TOOLS) == [both]
    assert requests[0].body["tools"] == TOOLS


def test_the_mock_refuses_a_chat_from_which_any_call_or_result_is_missing():
    messages = chat("q", f"[{RING}, {STOP}]", STOP, tools=TOOLS)
    for at, message in enumerate(messages):
        broken = broken_rule({"messages": messages[:at] + messages[at + 1 :]})
        assert bool(broken) == (message["role"] in ("assistant", "tool"))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"content": "On it.", "tool_calls": [{"function": FUNCTION}]}, RING),
        ({"tool_calls": [{"function": FUNCTION | {"arguments": {"at": "九"}}}]}, RING),
        ({"content": None, "tool_calls": [], "function_call": FUNCTION}, RING),
        ({"content": f"<think>{STOP}?</think>\n<tool_call>\n{RING}\n</tool_call>"}, RING),
        ({"content": '{"name": "Ann", "age": 3}'}, '{"name": "Ann", "age": 3}'),
    ],
)
def test_a_replys_calls_are_its_answer(serve, message, expected):
    lm, _ = serve(lambda _: turn(**message))
    assert lm.generate([chat()], tools=TOOLS) == [expected]


@pytest.mark.parametrize(
    ("shows", "omitted", "sent"), [(True, [], [1, 1]), (False, [], [1, 0, 0]), (True, ["tools"], [0, 0])]
)
def test_tools_go_as_text_if_the_user_asks_or_llama_cpp_would_drop_them(serve, shows, omitted, sent):
    properties = Response({"chat_template_caps": {"supports_tools": shows, "supports_tool_calls": shows}})
    reply = Response(answer(RING).body | {"timings": {"prompt_n": 9}})
    lm, requests = serve(lambda _: reply, {"/props": properties}, omit_fields=omitted)
    assert lm.generate([chat(query, STOP, tools=TOOLS) for query in "ab"], tools=TOOLS) == [RING, RING]
    assert ["tools" in request.body for request in requests] == sent
    system, _, example, *_ = requests[-1].body["messages"]
    assert ("ring()" in system["content"], example["content"]) == ((False, None) if sent[-1] else (True, STOP))


def test_fields_are_added_and_removed_and_reasoning_has_room_of_its_own(serve):
    fields = {"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": False}}
    lm, requests = serve(lambda _: answer("a"), fields=fields, omit_fields=["temperature"], reasoning_tokens=500)
    lm.generate([chat()], 32)
    assert requests[0].body == {"model": "m", "messages": chat(), "max_tokens": 532, **fields}


def test_an_added_field_that_the_server_refuses_is_named(serve):
    lm, _ = serve(lambda _: fault(400, "Unknown parameter: 'top_k'."), fields={"seed": 1, "top_k": 1})
    with pytest.raises(EprError, match=r"remove server\.fields\.top_k"):
        lm.generate([chat()])


@pytest.mark.parametrize(
    ("response", "text", "kind"),
    [
        (answer(None, "length"), "", "unbegun"),
        (answer("<think>\nhm", "length"), "", "unbegun"),
        (turn("length", content=[{"type": "thinking", "thinking": "hm"}]), "", "unbegun"),
        (fault(400, "Could not finish the message because max_tokens was reached"), "", "unbegun"),
        (answer('{\n  "a":', "length"), "{", "cut_off"),
        (answer("Okay, let me see.\nThe user", "length"), "Okay, let me see.", "cut_off"),
        (answer("label\n\nI chose it, since", "length"), "label", None),
        (answer('{"a": 1}', "length"), '{"a": 1}', None),
        (turn(content=None, refusal="I cannot."), "", "refused"),
        (answer(None), "", "refused"),
        (fault(400, "tool_use_failed"), "", "refused"),
        (answer("half", "content_filter"), "", "filtered"),
        (Response({"error": {"message": "No.", "code": "content_filter"}}, 400), "", "filtered"),
        (Response({"error": {"message": "No.", "metadata": {"flagged_input": "twice per day"}}}, 403), "", "filtered"),
        (
            Response({"choices": [{"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]}),
            "",
            "refused",
        ),
        (answer(" \n"), "", "empty"),
    ],
)
def test_a_reply_that_falls_short_says_how(serve, response, text, kind):
    (given,) = serve(lambda _: response)[0].generate([chat("q", "label")])
    assert (given, getattr(given, "fault", None)) == (text, kind)


def test_a_few_faults_are_counted_and_come_back_from_the_cache(serve, cache):
    def respond(request):
        return answer("", "content_filter") if request.body["messages"][-1]["content"] == "bad" else answer("label")

    # All the prompts of one input are filtered, and they come first.
    prompts = [chat(query, f"l{n}") for query in ("bad", *"abcdefghi") for n in range(8)]
    lm, requests = serve(respond)
    for _ in range(2):
        answers = CachedServedLM(cache, "m", lambda: lm).generate(prompts)
        assert answers == [""] * 8 + ["label"] * 72
        assert count_faults(answers)["answers_filtered"] == 8
    assert len(requests) == 80


@pytest.mark.parametrize(
    ("response", "cause", "most"),
    [
        (answer(None, "length"), "before the answer began.*server.reasoning_tokens", 8),
        (answer(None, "content_filter"), "content filter", 8),
        (turn(refusal="No."), "refused", 8),
        (answer('{\n  "a":', "length"), "prompt.answer_tokens", 28),
        (answer(""), "were empty", 28),
    ],
)
def test_many_faults_stop_the_work_early_and_are_asked_for_again(serve, cache, response, cause, most):
    prompts, (broken, requests) = [chat(str(n), "label") for n in range(40)], serve(lambda _: response)
    with pytest.raises(EprError, match=cause):
        CachedServedLM(cache, "m", lambda: broken).generate(prompts)
    assert len(requests) == most
    assert CachedServedLM(cache, "m", lambda: serve(lambda _: answer("a"))[0]).generate(prompts) == ["a"] * 40


def test_a_model_may_ramble_where_it_has_no_examples(serve, cache):
    lm, _ = serve(lambda _: answer("Well, as I was", "length"))
    answers = CachedServedLM(cache, "m", lambda: lm).generate([chat(str(n)) for n in range(5)])
    assert count_faults(answers)["answers_cut_off"] == 5


HALF = {"message": {"role": "assistant", "content": "lab"}}
PROVIDER_DOWN = {"code": 502, "message": "Provider disconnected"}


@pytest.mark.parametrize(
    "body",
    [
        *(answer("lab", reason).body for reason in ("insufficient_system_resource", "aborted", "abort", "error")),
        {"choices": [HALF | {"finish_reason": "stop", "error": PROVIDER_DOWN}]},
        {"choices": [HALF], "error": PROVIDER_DOWN},
        {"choices": [{"message": {"role": "assistant", "content": ""}, "finish_reason": None}]},
        {"error": "overloaded"},
    ],
)
def test_a_failure_inside_a_200_is_retried_and_never_cached(serve, cache, body):
    replies = iter([Response(body, headers={"Retry-After": "0.001"})] * 3 + [answer("label")])
    lm, requests = serve(lambda _: next(replies), retries=1)
    with pytest.raises(TransientError):
        CachedServedLM(cache, "m", lambda: lm).generate([chat()])
    assert CachedServedLM(cache, "m", lambda: lm).generate([chat()]) == ["label"]
    assert len(requests) == 4


@pytest.mark.parametrize("fields", [{}, {"reasoning_effort": "low"}])
def test_a_reasoning_model_that_refuses_tools_is_told_not_to_reason(serve, fields):
    lm, _ = serve(lambda _: fault(400, "Function tools with reasoning_effort are not supported for m"), fields=fields)
    with pytest.raises(EprError, match='reasoning_effort = "none"'):
        lm.generate([chat()], tools=TOOLS)


def strict_template(request):
    """Refuse what the templates of Mistral, Llama 3.1 and gpt-oss refuse, in their servers' words."""
    messages = request.body["messages"]
    if "tool user" in " ".join(message["role"] for message in messages):
        return fault(400, "Unexpected role 'user' after role 'tool'")
    if any(len(message.get("tool_calls", ())) > 1 for message in messages):
        return fault(500, "This model only supports single tool-calls at once!")
    if any("description" not in tool["function"] for tool in request.body["tools"]):
        return fault(400, "1 validation error for ToolDescription")
    return strict_tool_caller(request)


def test_what_a_servers_template_needs_is_learnt_from_its_first_refusals(serve):
    lm, requests = serve(strict_template)
    prompts = [chat(query, f"[{STOP}, {RING}]", tools=TOOLS) for query in "ab"]
    assert lm.generate(prompts, tools=TOOLS) == [RING, RING]
    assert len(requests) == 3 + 2


def test_a_chats_own_tools_are_final_and_share_the_key_of_shared_ones(serve, cache):
    lm, requests = serve(lambda request: answer(str(len(request.body.get("tools", ())))))
    cached = CachedServedLM(cache, "m", lambda: lm)
    assert cached.generate([chat()], tools=TOOLS) == ["2"]
    own = [{"messages": chat(), "tools": TOOLS[:count]} for count in (0, 1, 2)]
    assert cached.generate(own, tools=TOOLS) == ["0", "1", "2"]
    assert len(requests) == 3


@pytest.mark.parametrize(
    ("kind", "room", "value", "found"),
    [
        ("replies", 64, '[null, "label"]', "label"),
        ("answers", 64, "label", "label"),
        ("answers", 32, STOP, STOP),
        ("answers", 32, STOP[:-3], "new"),
        ("answers", 96, STOP, "new"),
        ("replies", 32, '["cut_off", "{}"]', "new"),
    ],
)
def test_stored_keys_are_read_and_whole_json_serves_for_more_room(serve, cache, kind, room, value, found):
    cache.put(hashing.digest(hashing.fingerprint("m"), kind, chat(), (room, "\n")), value)
    lm, _ = serve(lambda _: answer("new"))
    assert CachedServedLM(cache, "m", lambda: lm).generate([chat()], 64) == [found]
