"""A mock server stands in for faults, and for the habits of servers that cannot run in a test."""

import logging
import threading
import time
import traceback
from contextlib import ExitStack, closing, nullcontext

import pytest

from epr_assets.errors import EprError, TransientError
from epr_assets.lm.served.client import ServerClient
from epr_assets.lm.served.lm import ServedLM
from tests.servers import HOST, Response, answer, fault, free_port, mock_server, turn

KEY = "sk-test-0123456789abcdef"
NOWHERE = f"http://{HOST}:{free_port()}/v1"


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ExitStack() as stack:

        def start(respond, api="completions", **options):
            mock = stack.enter_context(mock_server(respond))
            return stack.enter_context(closing(ServedLM("m", api=api, url=mock.url, **options))), mock.requests

        yield start


def shout(request):
    return answer(request.body["prompt"].upper())


def echo_characters(request):
    tokens = [*request.body["prompt"], *"!" * request.body["max_tokens"]]
    logprobs = {"tokens": tokens, "token_logprobs": [None] + [-1.0] * (len(tokens) - 1)}
    return Response({"choices": [{"logprobs": logprobs}], "usage": {"completion_tokens": request.body["max_tokens"]}})


def test_a_completion_is_greedy_and_is_cut_even_if_the_server_ignores_the_stop(serve):
    lm, requests = serve(lambda _: answer(" one\ntwo"))
    assert lm.generate(["p"], max_new_tokens=7) == [" one"]
    assert requests[0].path == "/v1/completions"
    assert requests[0].body == {"model": "m", "prompt": "p", "temperature": 0, "max_tokens": 7, "stop": ["\n"]}


def test_chat_takes_messages_or_a_string_and_is_not_told_the_stop(serve):
    lm, requests = serve(lambda _: answer("a"), "chat", concurrency=1)
    turns = [{"role": "system", "content": "s"}, {"role": "user", "content": "u"}]
    lm.generate(["p", turns], max_new_tokens=7)
    assert requests[0].path == "/v1/chat/completions"
    assert [request.body for request in requests] == [
        {"model": "m", "messages": messages, "temperature": 0, "max_tokens": 7}
        for messages in ([{"role": "user", "content": "p"}], turns)
    ]


def test_completions_refuse_messages_before_sending_anything(serve):
    lm, requests = serve(shout)
    with pytest.raises(EprError, match="chat:m"):
        lm.generate(["p", [{"role": "user", "content": "u"}]])
    assert not requests


@pytest.mark.parametrize(
    ("content", "stop", "expected"),
    [
        ("\n\n one \r\ntwo", "\n", "one"),
        ("<think>\nhm\n</think>\n\none", "\n", "one"),
        ("a\nb", "", "a\nb"),
        ("", "\n", ""),
        ("Let me see.\nHm.\n</think>\n\none", "\n", "one"),
        ("one\n\nI chose it because...", "\n", "one"),
        ('Here it is:\n```json\n{\n  "a": 1\n}\n```\nDone.', "\n", '{\n  "a": 1\n}'),
        ([{"type": "thinking", "thinking": [{"text": "hm"}]}, {"type": "text", "text": "one"}], "\n", "one"),
        ([{"type": "reasoning", "text": "hm"}, {"type": "text", "text": "o"}, "ne"], "\n", "one"),
    ],
)
def test_a_chat_answer_starts_at_its_first_word(serve, content, stop, expected):
    lm, _ = serve(lambda _: turn(content=content), "chat")
    assert lm.generate(["p"], stop=stop) == [expected]


@pytest.mark.parametrize(
    ("api", "response", "message"),
    [
        ("chat", Response({"choices": []}), "other than a completion"),
        ("chat", Response("<html>"), "other than a completion"),
        ("chat", fault(400, "'temperature' does not support 0"), r'server.omit_fields = \["temperature"'),
        ("chat", fault(400, "request (5031 tokens) exceeds the available context size"), "Lower prompt.context_tokens"),
        ("chat", fault(400, "The maximum context length is 9, with 5 in the tools"), "Lower prompt.context_tokens"),
        ("chat", fault(400, "The prompt has 2400 tokens, but the model takes at most 512"), "Lower prompt.context"),
        ("chat", fault(400, "Unrecognized request argument supplied: seed"), "does not take a field"),
        ("chat", fault(400, "max_tokens is too large: 9000"), "Lower prompt.answer_tokens"),
        ("chat", fault(404, "The model `m` does not exist"), "no model of this name"),
        ("chat", fault(400, "library/m:latest does not support tools"), r'server.omit_fields = \["tools"'),
        ("chat", fault(400, "System role not supported"), "prompt.instruction"),
        ("chat", fault(400, "odd"), "odd\nSee the server's log"),
        ("chat", Response({"error": {"message": "pay"}}, 402), "credit is used up"),
        ("chat", Response({"error": {"message": "pay", "code": 402}}), "credit is used up"),
        ("chat", fault(403, "Budget limit exceeded (monthly limit)"), "credit is used up"),
        ("chat", fault(400, "Invalid 'tools': array too long. Expected maximum length 128"), "fewer tools"),
        (
            "chat",
            Response({"error": {"message": "Error", "metadata": {"raw": "too many tokens"}}}, 400),
            "Lower prompt",
        ),
        ("chat", Response({"error": {"message": "no", "code": "insufficient_quota"}}, 429), "credit is used up"),
        ("completions", fault(400, "too many tokens"), "(?s)too many tokens.*prompt.context_tokens"),
        ("chat", fault(404), "server.url"),
        ("chat", fault(401), "No key was sent.*server.key_variable"),
    ],
)
def test_what_is_not_an_answer_is_an_error_and_is_not_sent_again(serve, api, response, message):
    lm, requests = serve(lambda _: response, api)
    with pytest.raises(EprError, match=message):
        lm.generate(["p"])
    assert len(requests) == 1


@pytest.mark.parametrize(
    ("api", "field", "message"),
    [
        ("completions", "stop", "each stop sequence must contain non-whitespace"),
        ("chat", "max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
    ],
)
def test_a_refused_field_is_given_up_once(serve, api, field, message):
    lm, requests = serve(lambda r: fault(400, message) if field in r.body else answer("a\nb"), api, concurrency=1)
    assert lm.generate(["p", "q"], max_new_tokens=7) == ["a", "a"]
    assert [field in request.body for request in requests] == [True, False, False]
    assert 7 in requests[-1].body.values()


def test_a_retry_waits_as_long_as_the_server_asks(serve):
    times = []

    def respond(request):
        times.append(time.monotonic())
        # Longer than the client's own first delay, which is at most half a second.
        return fault(429, retry_after=0.7) if len(times) == 1 else shout(request)

    lm, _ = serve(respond)
    assert lm.generate(["p"]) == ["P"]
    assert times[1] - times[0] >= 0.7


@pytest.mark.parametrize(("status", "remedy"), [(402, "server.concurrency"), (429, "rate limit"), (503, "is back")])
def test_retries_end(serve, status, remedy):
    lm, requests = serve(lambda _: fault(status), retries=2)
    with pytest.raises(TransientError, match=f"(?s)HTTP {status}.*{remedy}"):
        lm.generate(["p"])
    assert len(requests) == 3


@pytest.mark.parametrize("retries", [0, 1])
@pytest.mark.parametrize("status", [400, 401, 404, 408, 429, 500, 501, 502, 503, 504])
def test_only_a_status_that_may_pass_is_transient_and_only_with_retries(serve, status, retries):
    lm, _ = serve(lambda _: fault(status), retries=retries)
    with pytest.raises(EprError) as raised:
        lm.generate(["p"])
    assert isinstance(raised.value, TransientError) == (retries > 0 and status in (408, 429, 502, 503, 504))


@pytest.mark.parametrize("retries", [0, 1])
def test_a_silent_or_absent_server_is_transient_only_with_retries(serve, retries):
    over = threading.Event()
    silent, _ = serve(lambda request: over.wait(10) and shout(request), timeout=0.05, retries=retries)
    with closing(ServedLM("m", api="completions", url=NOWHERE, retries=retries)) as absent:
        for lm, named in ((silent, "server.timeout"), (absent, NOWHERE)):
            with pytest.raises(EprError, match=named) as raised:
                lm.score([("d", "q", "t")])
            assert isinstance(raised.value, TransientError) == (retries > 0)
    over.set()


@pytest.mark.parametrize("limited", [5, 6])
def test_a_rate_limit_that_names_no_wait_is_waited_out_for_two_minutes(serve, monkeypatch, limited):
    waits = []
    monkeypatch.setattr(ServerClient, "_wait", lambda _, seconds: waits.append(seconds))
    lm, requests = serve(lambda r: Response({"error": "slow down"}, 429) if len(requests) <= limited else shout(r))
    with pytest.raises(TransientError, match="rate limit") if limited > 5 else nullcontext():
        assert lm.generate(["p"]) == ["P"]
    assert (waits, len(requests)) == ([4, 8, 16, 32, 60], 6)


def test_exactly_as_many_calls_overlap_as_allowed(serve):
    together, room = threading.Barrier(3, timeout=10), threading.Semaphore(3)

    def respond(request):
        if not room.acquire(blocking=False):
            return fault(400)
        together.wait()
        room.release()
        return shout(request)

    lm, _ = serve(respond, concurrency=3, retries=0)
    assert lm.generate(list("abcdefghi")) == list("ABCDEFGHI")


def test_calls_in_flight_are_yielded_before_a_failure_and_no_more_are_sent(serve):
    def respond(request):
        if request.body["prompt"] == "bad":
            return fault(400)
        time.sleep(0.5)
        return shout(request)

    lm, requests = serve(respond, concurrency=3)
    kept = {}
    with pytest.raises(EprError):
        kept.update(lm.iter_answers(["a", "bad", "c", "d", "e"], 8, "\n"))
    assert kept == {0: "A", 2: "C"}
    assert len(requests) == 3


def test_the_cap_lasts_for_the_life_of_the_lm_and_refuses_up_front(serve):
    lm, requests = serve(shout, max_calls=3)
    lm.generate(["a", "b"])
    with pytest.raises(EprError, match=r"needs 2 calls.*1 of the 3.*server\.max_calls"):
        lm.generate(["c", "d"])
    assert len(requests) == 2
    assert lm.generate(["c"]) == ["C"]


def test_the_probe_counts_toward_the_cap(serve):
    lm, requests = serve(echo_characters, max_calls=1)
    with pytest.raises(EprError, match="needs 2 calls"):
        lm.score([("d", "q", "t")])
    assert not requests


def test_scoring_probes_once(serve):
    lm, requests = serve(echo_characters)
    assert lm.score([]) == []
    assert not requests
    assert lm.score([("demo\n", "query\t", "abc"), ("", "q", "z")]) == [-3, -1]
    assert lm.score([("d", "q", "tt")]) == [-2]
    assert len(requests) == 4


@pytest.mark.parametrize(
    "response",
    [
        answer("x"),
        fault(400, "echo is not supported"),
        fault(500, "echo is not supported"),
        fault(404),
        Response({"choices": [{"logprobs": {"content": [{"token": "x", "logprob": -1}]}}]}),
        Response({"choices": [{"logprobs": {"tokens": ["a", "b"], "token_logprobs": [-1, -1]}}]}),
    ],
)
def test_a_server_that_cannot_score_gets_only_the_probe(serve, response):
    lm, requests = serve(lambda _: response, retries=0)
    with pytest.raises(EprError, match=r"lm\.scoring"):
        lm.score([("d", "q", "t")] * 5)
    assert len(requests) == 1


def test_chat_cannot_score(serve):
    lm, requests = serve(echo_characters, "chat")
    with pytest.raises(EprError, match=r'lm\.scoring.*labels\.feedback = "answer"'):
        lm.score([("d", "q", "t")])
    assert not requests


@pytest.mark.parametrize("status", [200, 400, 401, 429, 500])
def test_a_key_that_the_server_repeats_is_shown_nowhere(serve, monkeypatch, caplog, status):
    def repeat(request):
        # The padding puts the key across the point where a long reason is cut.
        words = f"{request.authorization} {'x' * 350} {request.authorization}"
        return Response({"error": {"message": words}}, status, {"x-request-id": request.authorization})

    monkeypatch.setenv("MY_KEY", KEY + "\n")
    caplog.set_level(logging.DEBUG)
    lm, requests = serve(repeat, key_variable="MY_KEY", retries=0)
    with pytest.raises(EprError) as caught:
        lm.generate(["p"])
    assert requests[0].authorization == f"Bearer {KEY}"
    assert caught.value.__context__ is None
    shown = [*traceback.format_exception(caught.value), caplog.text, repr(vars(lm)), repr(lm.describe())]
    assert KEY[:8] not in "".join(shown)


@pytest.mark.parametrize("options", [{}, {"key_variable": "MY_KEY"}])
def test_another_server_is_not_sent_the_openai_key(serve, monkeypatch, options):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.delenv("MY_KEY", raising=False)
    lm, requests = serve(shout, **options)
    lm.generate(["p"])
    assert KEY not in str(requests[0].headers)


@pytest.mark.parametrize(("variable", "passed_on"), [("OPENAI_API_KEY", True), ("MY_KEY", False)])
def test_openais_other_variables_go_only_with_its_key(serve, monkeypatch, variable, passed_on):
    monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("OPENAI_ORG_ID", "private-org")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "private-project")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private-team\nauthorization: private-login")
    lm, requests = serve(shout, key_variable=variable)
    lm.generate(["p"])
    assert str(requests[0].headers).count("private") == (4 if passed_on else 0)
    assert passed_on or requests[0].authorization == f"Bearer {KEY}"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": ""}, "server.url"),
        ({"url": f"{HOST}:8000"}, "server.url"),
        ({"url": f"http://{HOST}:port"}, "server.url"),
        ({"url": f"http://user:{KEY}@{HOST}/v1"}, "no login"),
        ({"key_variable": KEY}, "not the key itself"),
        ({"key_variable": "BROKEN_KEY"}, "line break"),
    ],
)
def test_bad_settings_are_refused_without_showing_a_key(monkeypatch, options, message):
    monkeypatch.setenv("BROKEN_KEY", f"{KEY}\n{KEY}")
    with pytest.raises(EprError, match=message) as caught:
        ServedLM("m", **{"api": "chat", "url": NOWHERE, **options})
    assert KEY not in str(caught.value)
