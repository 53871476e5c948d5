"""A served chat LM answers for predictions, for feedback and for promotion."""

import pytest

from dagster_project.resources import read_overrides
from epr_assets.config.keys import parse_assignments
from epr_assets.config.project import Project
from epr_assets.errors import EprError
from epr_assets.pipeline.checks import answers_not_cut_off, feedback_not_cut_off, holdout_not_cut_off
from epr_assets.pipeline.request import read_request
from epr_assets.reads.models import INFERENCE_LMS
from epr_assets.settings import LMSettings
from tests.data.logs import called, chat, write
from tests.servers import answer, broken_rule, mock_server, strict_tool_caller

URL = "http://127.0.0.1:1/v1"
KEY = "0123456789abcdef"
CALLERS = [
    ("bm25/predictions", answers_not_cut_off),
    ("lm_scores", feedback_not_cut_off),
    pytest.param("promotion", holdout_not_cut_off, marks=pytest.mark.slow),
]


def test_a_server_with_openais_rules_accepts_every_request_for_a_log_of_calls(ready):
    outputs = [called(("ring", '{"at": "six"}')), called(("ring", "{}"), ("nap", "")), "Hello."]
    rows = [{"messages": chat(f"{('wake', 'both', 'hi')[n % 3]} {n}", outputs[n % 3], "Help.")} for n in range(60)]
    write(ready.folder / "log.jsonl", rows)
    with mock_server(strict_tool_caller) as server:
        ready.configure({"lm.inference": "chat:m", "server.url": server.url}, log={"train": "log.jsonl"})
        ready.configure({"labels.feedback": "answer", "labels.queries": 3})
        run, _ = ready.compute("log", "lm_scores", "zero_shot/evaluation", "fixed/evaluation", "bm25/evaluation")
    assert {broken_rule(request.body) for request in server.requests} == {None}
    assert {len(request.body["tools"]) for request in server.requests} == {2}
    verdicts = run.artifact("bm25/evaluation").verdicts()
    assert {row["score"] for row in verdicts if row["gold"] != "Hello."} == {1}


@pytest.mark.parametrize(("key", "check"), CALLERS)
def test_many_faults_stop_a_step_and_one_is_a_warning(ready, key, check):
    def respond(request):
        if request.body["max_tokens"] < 1000:
            return answer(None, "length")
        enough.append(request)
        return answer(None, "content_filter") if len(enough) == 1 else answer("x")

    enough = []
    with mock_server(respond) as server:
        ready.configure({"lm.inference": "chat:m", "server.url": server.url, "server.concurrency": 1})
        ready.configure({"labels.feedback": "answer", "labels.queries": 3, "registry.method": "sbert"})
        with pytest.raises(EprError, match=r"server\.reasoning_tokens"):
            ready.compute("demo", key)
        ready.configure({"server.reasoning_tokens": 1000})
        run, _ = ready.compute("demo", key)
    values, finding = run.artifact(key).summary.values, check(run.context(key))
    assert (values["answers_filtered"], values.get("pairs_too_long", 0)) == (1, 0)
    assert not finding.passed
    assert "content filter: 1." in finding.message


def test_a_new_revision_gets_new_answers_and_the_old_one_keeps_its_own(workspace):
    with mock_server(lambda _: answer(f"x{len(server.requests) > 8}")) as server:
        workspace.configure({"lm.inference": "chat:m", "server.url": server.url, "server.concurrency": 1})
        for revision, expected in (("", "xFalse"), (2, "xTrue"), ("", "xFalse")):
            run, _ = workspace.compute("demo", "bm25/predictions", overrides={"server.revision": revision})
            assert {row["prediction"] for row in run.artifact("bm25/predictions").rows()} == {expected}
    assert len(server.requests) == 16


def test_a_served_lms_cache_identity_holds_no_unset_key(workspace):
    workspace.configure({"lm.inference": "chat:m,completions:m", "server.url": URL})
    chat, completions = workspace.pipeline().resolver[INFERENCE_LMS]
    assert chat.identity() == {"model": "chat:m", "url": URL}
    assert completions.identity() == {"model": "completions:m", "url": URL}


def test_with_no_local_lm_the_default_tokenizer_counts(workspace):
    workspace.configure({"lm.scoring": "chat:m", "server.url": URL})
    assert workspace.pipeline().resolver[INFERENCE_LMS][0].tokenizer_name == LMSettings().scoring


@pytest.mark.parametrize(
    "overrides",
    [
        parse_assignments(["server.fields.effort=low", "server.fields.kwargs.think=false"]),
        parse_assignments(['server.fields={"effort": "low", "kwargs": {"think": false}}']),
        parse_assignments(['server.fields={effort = "low"}', "server.fields.kwargs={think = false}"]),
        read_overrides({"server.fields": {"effort": "low", "kwargs": {"think": False}}}),
        read_overrides({"server.fields": {}, "server": {"fields": {"effort": "low", "kwargs": {"think": False}}}}),
    ],
)
def test_each_layer_adds_request_fields(tmp_path, overrides):
    text = '[server.fields]\neffort = "high"\nschema = {"a.b" = {}}\n[datasets.demo]\nserver.fields.seed = 1'
    fields = Project.parse(text, tmp_path).settings("demo", overrides)["server.fields"]
    assert fields == {"effort": "low", "schema": {"a.b": {}}, "seed": 1, "kwargs": {"think": False}}


def test_a_run_hands_its_fields_to_the_launchpad(workspace):
    (request,) = read_request(["demo"], None, [], ["server.fields.top_k=1"])
    assert request.overrides == {"server.fields": {"top_k": 1}}


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        (f"server.fields.api_key=x{KEY[::-1]}", "no key"),
        (f"server.fields.extra_headers.Authorization=x{KEY[::-1]}", "no key"),
        (f'server.fields.user=["me {KEY}"]', "no key"),
        ("server.fields.stream=true", "cannot change 'stream'"),
        ("server.fields.model=other", "cannot change 'model'"),
        ("server.omit_fields=messages", "cannot change 'messages'"),
        ("server.fields.temperature=null", "server.omit_fields"),
        ("server.fields=low", "Bad value for server.fields"),
    ],
)
def test_a_field_that_would_leak_a_key_or_break_the_run_is_refused(tmp_path, monkeypatch, assignment, message):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(EprError, match=message) as caught:
        Project.parse("", tmp_path).settings("demo", parse_assignments([assignment]))
    assert KEY not in str(caught.value) + str(caught.value)[::-1]
