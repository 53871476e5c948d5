"""A user's dataset: its verdicts, scopes and corrections, and its sources other than one file."""

import json

import pytest

from epr_assets.config.project import connect_to_mlflow
from epr_assets.data import own
from epr_assets.data.logs import mlflow as traces
from epr_assets.errors import EprError
from epr_assets.runtime.corrections import CorrectionsFile
from epr_assets.runtime.example import Example
from epr_assets.settings import DataSettings
from tests.data.logs import CALL, chat, dataset, pairs, said, write

pytestmark = pytest.mark.usefixtures("one_input_is_enough")


def table(n):
    return {"input": f"ask {n}", "output": f"reply {n}"}


def log(n):
    return {"messages": chat(f"ask {n}", f"reply {n}")}


def with_column(name, values, row=table):
    return [row(n) | {name: value} for n, value in enumerate(values)]


def lines(found):
    return [example.line for example in found.file("train").examples]


@pytest.mark.parametrize("row", [table, log])
@pytest.mark.parametrize(
    ("column", "values", "keys", "kept"),
    [
        ("reward", [1.0, 0.0, None, 0.3, -1], {}, [1, 3]),
        ("reward", ["1.00E+00", "0.00E+00", "1e-2", "0,9"], {}, [1, 4]),
        ("User feedback", ["thumbs_up", "Thumbs down", "", "👎"], {}, [1, 3]),
        ("is_correct", [True, False], {}, [1]),
        ("rejected", [True, False], {}, [2]),
        ("status", ["success", "failure"], {}, [1]),
        ("status", [0, 1], {}, [1, 2]),
        ("feedback.cost", [0.002, 0.01], {}, [1, 2]),
        ("correct", [0, 1, 2, 3], {}, [1, 2, 3, 4]),
        ("feedback", ["No.", "Too slow, but fine."], {}, [1, 2]),
        ("stars", [1, 3, 4, 5], {"verdict": "stars"}, [3, 4]),
        ("reward", [1, 0], {"verdict": ""}, [1, 2]),
    ],
)
def test_a_reply_with_a_bad_verdict_is_left_out_and_counted(tmp_path, row, column, values, keys, kept):
    found = dataset(tmp_path, with_column(column, values, row), **keys)
    assert lines(found) == kept
    assert sum(found.file("train").log.left_out.values()) == len(values) - len(kept)


@pytest.mark.parametrize("values", [["good", "bad", "goood"], [1] * 10 + [0, 10]])
def test_a_stray_value_among_verdicts_is_refused_by_its_line(tmp_path, values):
    with pytest.raises(EprError, match=f"line {len(values)} has the verdict '{values[-1]}'"):
        dataset(tmp_path, with_column("verdict", values)).file("train")


@pytest.mark.parametrize(("output", "kept"), [("expectedOutput", [1]), ("output", [1, 2])])
def test_an_archived_row_is_left_out_only_of_a_langfuse_dataset(tmp_path, output, kept):
    rows = with_column("status", ["ACTIVE", "ARCHIVED"], lambda n: {"input": f"ask {n}", output: f"reply {n}"})
    assert lines(dataset(tmp_path, rows, output=output)) == kept


def test_a_dev_file_need_not_have_the_named_verdicts(tmp_path):
    dev = write(tmp_path / "dev.jsonl", [table(9)]).name
    assert len(dataset(tmp_path, with_column("ok", [1, 0]), verdict="ok", dev=dev).rows("dev").examples) == 1


@pytest.mark.parametrize("row", [table, log])
def test_a_correction_replaces_the_reply_whatever_its_verdict(tmp_path, row):
    rows = [one | {"reward": 0} for one in with_column("expectedOutput", ["right", None], row)] + [row(2)]
    assert pairs(dataset(tmp_path, rows).file("train")) == [("ask 0", "right"), ("ask 2", "reply 2")]


@pytest.mark.parametrize("logged", [[], [said("assistant", "One moment."), said("assistant", "wrong")]])
def test_a_chats_correction_answers_its_last_request(tmp_path, logged):
    rows = [{"messages": [*chat("a", "b"), said("user", "c"), *logged], "expectedOutput": "right"}]
    assert pairs(dataset(tmp_path, rows).file("train")) == [("a", "b"), ("c", "right")]


def test_a_programs_expected_output_does_not_correct_its_code(tmp_path):
    rows = [{"input": "print one", "solution": "print(1)", "expected_output": "1"}]
    assert pairs(dataset(tmp_path, rows, output="solution").file("train")) == [("print one", "print(1)")]


@pytest.mark.parametrize(("judged", "learnt"), [({"thumbs": "down"}, []), ({"correction": "right"}, [("a", "right")])])
def test_a_wrong_reply_is_not_learnt_from_the_history_of_a_later_row(tmp_path, judged, learnt):
    rows = [
        {"input": [said("user", "a")], "output": "wrong"} | judged,
        {"input": [*chat("a", "wrong"), said("user", "b")], "output": "fine"},
    ]
    assert pairs(dataset(tmp_path, rows).file("train")) == [*learnt, ("b", "fine")]


@pytest.mark.parametrize("row", [table, log])
@pytest.mark.parametrize(
    ("scopes", "keys", "expected"),
    [
        ([" acme ", "acme", 7, "7"], {}, ["acme", "acme", "7", "7"]),
        (["acme", "all"], {"shared_scope": "all"}, ["acme", ""]),
        (["acme", 0], {"shared_scope": 0}, ["acme", ""]),
        (["acme", "", None], {"shared_scope": ""}, ["acme", "", ""]),
        (["1.1", "1.10"], {}, ["1.1", "1.10"]),
    ],
)
def test_only_the_scope_that_the_user_names_is_shared(tmp_path, row, scopes, keys, expected):
    found = dataset(tmp_path, with_column("customer", scopes, row), scope="customer", **keys)
    assert [example.scope for example in found.file("train").examples] == expected


@pytest.mark.parametrize("row", [table, log])
@pytest.mark.parametrize(
    ("scopes", "keys", "message"),
    [
        (["acme", " ", "acme", None], {}, "lines 2, 4: the scope under 'customer' is blank"),
        (["all", float("nan")], {"shared_scope": "all"}, "line 2: the scope under 'customer' is blank"),
        (["Acme", "acme"], {}, "'Acme', 'acme'"),
        ([7, 7.0], {}, "'7', '7.0'"),
        (["All", "acme"], {"shared_scope": "all"}, "'All', 'all'"),
    ],
)
def test_a_blank_or_ambiguous_scope_is_refused(tmp_path, row, scopes, keys, message):
    with pytest.raises(EprError, match=message):
        dataset(tmp_path, with_column("customer", scopes, row), scope="customer", **keys).file("train")


def test_a_dev_file_must_spell_a_scope_as_the_training_file_does(tmp_path):
    dev = write(tmp_path / "dev.jsonl", with_column("customer", ["ACME"])).name
    with pytest.raises(EprError, match=r"dev\.jsonl: .*'ACME', 'acme'"):
        dataset(tmp_path, with_column("customer", ["acme"]), scope="customer", dev=dev).rows("dev")


def test_corrections_change_the_training_rows_and_the_stamp_but_not_dev(tmp_path):
    def found():
        return own.OwnDataset("x", own.OwnFiles(train="t.jsonl", dev="t.jsonl"), tmp_path, None)

    write(tmp_path / "t.jsonl", [table(0), table(1)])
    stamps = [found().stamp(), found().stamp()]
    CorrectionsFile(found().corrections_path).add(Example("ask 0", "right"))
    stamps.append(found().stamp())
    assert [example.output for example in found().rows("train").examples] == ["right", "reply 1"]
    assert [example.output for example in found().rows("dev").examples] == ["reply 0", "reply 1"]
    write(tmp_path / "t.jsonl", [table(0), table(22)])
    assert stamps[0] == stamps[1] and len({*stamps, found().stamp()}) == 3


@pytest.mark.parametrize(
    ("row", "mask", "masked"), [(log, None, True), (log, False, False), (table, None, False), (table, True, True)]
)
def test_logs_are_masked_and_tables_are_not_unless_the_setting_says_otherwise(tmp_path, row, mask, masked):
    found = dataset(tmp_path, [row("kim@shop.test")], dev="t.jsonl")
    (example,) = found.read("train", DataSettings(mask=mask), tmp_path).examples
    assert ("kim@shop.test" not in example.input + example.output, found.masked) == (masked, masked)


@pytest.mark.parametrize(("replies", "metric"), [(["a", "b"], "em"), ([CALL, CALL], "json"), ([CALL, "b"], "calls")])
def test_the_default_metric_suits_the_replies(tmp_path, replies, metric):
    assert dataset(tmp_path, [{"messages": chat("a", reply)} for reply in replies]).metric("dev") == metric


def batch(folder):
    requests = [{"custom_id": n, "url": "/v1", "body": {"messages": [said("user", f"ask {n}")]}} for n in "abcde"]
    body = {name: {"choices": [{"message": said("assistant", f"reply {name}")}]} for name in "baz"}
    replies = [{"custom_id": n, "response": {"status_code": 200, "body": body[n]}, "error": None} for n in body]
    replies.append({"custom_id": "c", "response": {"status_code": 400, "body": {"error": {}}}, "error": None})
    replies.append({"custom_id": "d", "response": None, "error": {"code": "batch_expired"}})
    return [write(folder / "in.jsonl", requests).name, write(folder / "out.jsonl", replies).name]


@pytest.mark.parametrize("order", [1, -1])
def test_a_batchs_two_files_are_joined_in_either_order_and_neither_is_read_alone(tmp_path, order):
    files = batch(tmp_path)[::order]
    file = own.OwnDataset("x", own.OwnFiles(train=files), tmp_path, None).file("train")
    assert pairs(file) == [("ask a", "reply a"), ("ask b", "reply b")]
    assert file.log.left_out == {"failed": 2, "with no request": 1, "with no reply": 1}
    with pytest.raises(EprError, match=f"Give the batch's {'output' if order == 1 else 'input'} file too"):
        own.OwnDataset("x", own.OwnFiles(train=files[0]), tmp_path, None).file("train")


def test_a_plain_table_may_stand_beside_sources_of_any_producer(tmp_path):
    span = {"gen_ai.input.messages": [said("user", "ask s")], "gen_ai.output.messages": [said("assistant", "reply s")]}
    trace = {"trace_id": "t", "request": {"question": "ask t"}, "response": "reply t", "assessments": []}
    sources = {"own.csv": table("o"), "spans.jsonl": span, "traces.jsonl": trace}
    files = [write(tmp_path / name, [row]).name for name, row in sources.items()] + batch(tmp_path)
    file = own.OwnDataset("x", own.OwnFiles(train=files), tmp_path, None).file("train")
    assert pairs(file) == [(f"ask {n}", f"reply {n}") for n in "ostab"]


@pytest.mark.slow
def test_mlflows_traces_are_read_live_in_pages_and_from_both_kinds_of_export(tmp_path, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("EPR_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_TRACE_LOGGING", "false")
    monkeypatch.setattr(traces, "PAGE_SIZE", 2)
    # MLflow's tracer keeps the address that it first saw in this process, which may be another test's.
    mlflow.tracing.reset()
    client = mlflow.MlflowClient()
    experiment, ids = client.create_experiment("shop", (tmp_path / "artifacts").as_uri()), []
    long = "o" * 12_000  # A trace's own preview is cut short.
    for n, reply in enumerate([long, "wrong", "wrong", "fine", None]):
        span = client.start_trace(
            "answer", inputs={"question": f"ask {n}"}, tags={"customer": "a"}, experiment_id=experiment
        )
        inner = client.start_span("search", span.trace_id, span.span_id, inputs={"query": "inner"})
        client.end_span(span.trace_id, inner.span_id, outputs="inner")
        client.end_trace(span.trace_id, outputs=reply, status="OK" if reply else "ERROR")
        ids.append(span.trace_id)

    def found(source):
        return own.OwnDataset("x", own.OwnFiles(train=source, scope="customer"), tmp_path, connect_to_mlflow)

    mlflow.flush_trace_async_logging()
    before = found("mlflow:shop").stamp()
    assert found("mlflow:shop").stamp() == before
    mlflow.log_feedback(trace_id=ids[1], name="helped", value=False)
    mlflow.log_expectation(trace_id=ids[2], name="expected_response", value="right")
    judged = mlflow.log_feedback(trace_id=ids[3], name="correctness", value="no")
    mlflow.override_feedback(trace_id=ids[3], assessment_id=judged.assessment_id, value="yes")
    assert found("mlflow:shop").stamp() != before

    write(tmp_path / "saved.jsonl", [json.loads(client.get_trace(one).to_json()) for one in ids])
    frame = mlflow.search_traces(locations=[experiment], order_by=["timestamp_ms ASC"])
    frame.to_json(tmp_path / "frame.jsonl", orient="records", lines=True, default_handler=str)
    for source in ("mlflow:shop", "saved.jsonl", "frame.jsonl"):
        file = found(source).file("train")
        assert pairs(file) == [("ask 0", long), ("ask 2", "right"), ("ask 3", "fine")]
        assert file.log.left_out == {"failed or voted down": 2}
    with pytest.raises(EprError, match="Did you mean 'shop'"):
        found("mlflow:shpo").file("train")
