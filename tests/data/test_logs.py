"""A log gives the same examples whoever wrote it and however it was saved, or is refused by its cause."""

import json
import random
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epr_assets.data import own
from epr_assets.errors import EprError
from epr_assets.runtime.example import Example
from tests.data.logs import ASKED, CALL, FUNCTION, RING, SCHEMA, TOOL, called, chat, dataset, pairs, said

pytestmark = pytest.mark.usefixtures("one_input_is_enough")


def read(folder, *chats):
    return dataset(folder, [{"messages": turns} for turns in chats], chat="messages").file("train")


def completion(message, reason="stop"):
    return {"object": "chat.completion", "choices": [{"message": message, "finish_reason": reason}], "usage": {}}


def text(content, kind="text", key="text"):
    return {"type": kind, key: content}


def parts(role, *blocks):
    return {"role": role, "parts": list(blocks)}


def otlp(span):
    attributes = [{"key": key, "value": {"stringValue": json.dumps(value)}} for key, value in span.items()]
    return {"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "GET /"}, {"attributes": attributes}]}]}]}


AT, BRIEF, DONE = {"at": 7}, said("system", "Be brief."), said("assistant", "Set for 7.")
HISTORY = [BRIEF, ASKED, CALL, said("tool", "set", tool_call_id="c")]
SPAN = {
    "gen_ai.system_instructions": [text("Be brief.", key="content")],
    "gen_ai.tool.definitions": [{"type": "function", **FUNCTION}],
    "gen_ai.input.messages": [
        parts("user", text("wake me", key="content")),
        parts("assistant", {"type": "tool_call", "id": "c", "name": "ring", "arguments": AT}),
        parts("tool", {"type": "tool_call_response", "id": "c", "response": "set"}),
    ],
    "gen_ai.output.messages": [
        parts("assistant", text("Set for 7.", key="content")) | {"finish_reason": "stop"},
        parts("assistant", text("Another choice.", key="content")),
    ],
}
GEMINI = {
    "systemInstruction": {"parts": [{"text": "Be brief."}]},
    "tools": [
        {
            "functionDeclarations": [
                FUNCTION | {"parameters": {"type": "OBJECT", "properties": {"at": {"type": "INTEGER"}}}}
            ]
        },
        {"urlContext": {}},
    ],
    "contents": [
        {"parts": [{"text": "wake me"}]},
        parts(
            "model",
            {"text": "Hm.", "thought": True},
            {"thoughtSignature": "x", "functionCall": {"name": "ring", "args": AT}},
        ),
        parts("user", {"functionResponse": {"name": "ring", "response": "set"}}),
    ],
}
ANTHROPIC = {
    "system": [text("Be brief.") | {"cache_control": {"type": "ephemeral"}}],
    "tools": [{"name": "ring", "description": "Set an alarm.", "input_schema": SCHEMA}],
    "messages": [
        ASKED,
        said("assistant", [text("Sure."), {"type": "tool_use", "id": "c", "name": "ring", "input": AT}]),
        said("user", [{"type": "tool_result", "tool_use_id": "c", "content": [text("set")]}]),
    ],
}
CITING = said("assistant", [text("Set for "), text("7") | {"citations": []}, text(".")])
PRODUCERS = {
    "openai": {"messages": [*HISTORY, DONE], "tools": [TOOL]},
    "sharegpt": {
        "system": "Be brief.",
        "tools": json.dumps([FUNCTION]),
        "conversations": [
            {"from": speaker, "value": value}
            for speaker, value in {
                "human": "wake me",
                "function_call": RING,
                "observation": "set",
                "GPT": "Set for 7.",
            }.items()
        ],
    },
    "anthropic": ANTHROPIC | {"messages": [*ANTHROPIC["messages"], CITING]},
    "anthropic's envelopes": {"req": ANTHROPIC, "res": CITING | {"type": "message", "stop_reason": "end_turn"}},
    "bedrock": {
        "system": [{"text": "Be brief."}],
        "toolConfig": {
            "tools": [{"toolSpec": {"name": "ring", "description": "Set an alarm.", "inputSchema": {"json": SCHEMA}}}]
        },
        "messages": [
            said("user", [{"guardContent": {"text": {"text": "wake me"}}}, {"cachePoint": {"type": "default"}}]),
            said("assistant", [{"toolUse": {"toolUseId": "c", "name": "ring", "input": AT}}]),
            said("user", [{"toolResult": {"toolUseId": "c", "content": [{"text": "set"}]}}]),
        ],
        "response": {
            "output": {
                "message": said(
                    "assistant", [{"text": "Set for "}, {"citationsContent": {"content": [{"text": "7."}]}}]
                )
            },
            "stopReason": "end_turn",
        },
    },
    "gemini": GEMINI
    | {"contents": [*GEMINI["contents"], parts("model", {"executableCode": {"code": "7"}}, {"text": "Set for 7."})]},
    "gemini's envelopes": {
        "request": GEMINI,
        "response": {"candidates": [{"content": parts("model", {"text": "Set for 7."}), "finishReason": "STOP"}]},
    },
    "responses": {
        "instructions": "Be brief.",
        "tools": [{"type": "function", **FUNCTION}, {"type": "web_search"}],
        "input": [
            said("user", [text("wake me", "input_text")], type="message"),
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "id": "fc", "call_id": "c", "name": "ring", "arguments": '{"at": 7}'},
            {"type": "function_call_output", "call_id": "c", "output": "set"},
        ],
        "output": [{"type": "web_search_call"}, said("assistant", [text("Set for 7.", "output_text")], type="message")],
    },
    "litellm": {"messages": HISTORY, "response": completion(DONE), "model_parameters": {"tools": [TOOL]}},
    "preference": {
        "input": {"messages": HISTORY, "tools": [TOOL]},
        "non_preferred_output": [said("assistant", "No.")],
        "preferred_output": [DONE],
    },
    "tensorzero": {
        "input": json.dumps(
            {
                "system": "Be brief.",
                "messages": [
                    said("user", [text("wake me")]),
                    said("assistant", [{"type": "tool_call", "id": "c", "name": "ring", "arguments": AT}]),
                    said("user", [{"type": "tool_result", "id": "c", "name": "ring", "result": "set"}]),
                ],
            }
        ),
        "output": json.dumps([text("Hm.", "thought"), text("Set for 7.")]),
        "tool_params": json.dumps({"tools_available": [FUNCTION]}),
    },
    "langfuse": {"input": {"messages": HISTORY, "tools": [TOOL]}, "output": "No.", "expectedOutput": DONE},
    "langgraph": {
        "input": {"messages": [BRIEF, ASKED], "tools": [TOOL]},
        "output": {
            "messages": [
                {"type": "human", "content": "wake me"},
                {"type": "ai", "content": "", "tool_calls": [{"name": "ring", "args": AT, "id": "c"}]},
                {"type": "tool", "content": "set", "tool_call_id": "c"},
                {"type": "ai", "content": "Set for 7."},
            ]
        },
    },
    "opentelemetry": SPAN,
    "opentelemetry's attributes": {"name": "chat", "attributes": {key: json.dumps(one) for key, one in SPAN.items()}},
    "otlp": otlp(SPAN),
}


@pytest.mark.parametrize("name", ["t.jsonl", "t.csv"])
@pytest.mark.parametrize("producer", PRODUCERS)
def test_every_producer_gives_the_same_turns_instruction_and_tools(tmp_path, producer, name):
    found = dataset(tmp_path, [PRODUCERS[producer]], name)
    assert set(pairs(found.file("train"))) == {("wake me", RING), ("set", "Set for 7.")}
    assert found.setups[""] == ("Be brief.", [TOOL])
    *_, call, result = found.file("train").examples[-1].request.messages
    assert call["tool_calls"][0]["id"] == result["tool_call_id"] != ""


@pytest.mark.parametrize(
    ("reply", "output"),
    [
        (called(("ring", {"at": 7}), ("nap", "")), f'[{RING}, {{"name": "nap", "arguments": {{}}}}]'),
        (said("assistant", None, function_call={"name": "ring", "arguments": '{"at": 7}'}), RING),
        (said("assistant", "No.", tool_calls=[], function_call=None), "No."),
        (said("assistant", "No.", tool_calls="[]"), "No."),
        (said("assistant", "<think>\nHm.\n</think>\n\nNo."), "No."),
        (said("assistant", "  a\r\n  b\r\n"), "  a\n  b"),
        (said("assistant", {"at": 7}), '{"at": 7}'),
        (said("assistant", 0), "0"),
    ],
)
def test_a_reply_is_its_calls_or_else_its_text(tmp_path, reply, output):
    assert read(tmp_path, [ASKED, reply]).examples == [Example("wake me", output)]


def test_turns_in_openais_format_are_evaluated_as_they_were_logged(tmp_path):
    logged = [*HISTORY[:3], HISTORY[3] | {"name": "ring"}]
    assert read(tmp_path, [*logged, DONE]).examples[-1].request.messages == logged


def test_a_users_text_beside_a_result_is_a_request(tmp_path):
    both = said("user", [{"type": "tool_result", "content": "set"}, text("and a nap")])
    found = pairs(read(tmp_path, [ASKED, CALL, both, called(("nap", ""))]))
    assert found == [("wake me", RING), ("and a nap", '{"name": "nap", "arguments": {}}')]


def test_parallel_items_are_one_reply_to_a_plain_input(tmp_path):
    items = [{"type": "function_call", "call_id": f"c{at}", "name": "ring", "arguments": '{"at": 7}'} for at in "12"]
    file = dataset(tmp_path, [{"input": "wake me", "output": items}]).file("train")
    assert pairs(file) == [("wake me", f"[{RING}, {RING}]")]


def test_all_that_is_left_out_or_dropped_is_counted(tmp_path):
    picture = said("user", [text("what is this?"), {"type": "image_url", "image_url": {"url": "x" * 200_000}}])
    thinking = said("assistant", [{"type": "thinking", "thinking": "Hm."}, text("Yes."), {"type": "audio"}])
    chats = [[ASKED], [], None, [picture, CALL], [ASKED, CALL, picture, DONE], [said("user", "up?"), thinking]]
    file = read(tmp_path, *chats, [*chat("a", said("assistant", "Bad.", weight=0)), *chat("b", "c")])
    assert pairs(file) == [("wake me", RING), ("up?", "Yes."), ("b", "c")]
    assert file.log.left_out == {
        "blank": 1,
        "with no reply": 2,
        "whose request holds an image or another attachment": 2,
    }
    assert file.log.dropped == {"blocks of reasoning": 1, "blocks of the type 'audio'": 1, "replies with weight 0": 1}


def test_a_reply_that_failed_or_was_cut_off_is_no_example(tmp_path):
    replies = [completion(DONE), completion(said("assistant", "Set f"), "length"), {}, {"error": {"message": "Busy."}}]
    file = dataset(tmp_path, [{"messages": [ASKED], "response": reply} for reply in replies]).file("train")
    assert (pairs(file), file.log.left_out) == ([("wake me", "Set for 7.")], {"cut off": 1, "with no reply": 2})


@pytest.mark.parametrize(
    "reply",
    [
        DONE | {"stop_reason": "refusal"},
        DONE | {"stop_reason": "model_context_window_exceeded"},
        {"output": {"message": DONE}, "stopReason": "guardrail_intervened"},
        {"candidates": [{"content": parts("model", {"text": "Set"}), "finishReason": "SAFETY"}]},
        [{"type": "reasoning"}, DONE | {"type": "message", "status": "incomplete"}],
    ],
)
def test_each_providers_way_of_saying_that_a_reply_is_unfinished_is_known(tmp_path, reply):
    rows = [{"input": [ASKED], "output": one} for one in (reply, {"status": "failed"})]
    file = dataset(tmp_path, rows).file("train")
    assert (pairs(file), file.log.left_out) == ([("wake me", '{"status": "failed"}')], {"cut off": 1})


def test_geminis_request_needs_no_role(tmp_path):
    row = {"request": {"contents": [{"parts": [{"text": "wake me"}]}]}, "response": "Set for 7."}
    assert pairs(dataset(tmp_path, [row]).file("train")) == [("wake me", "Set for 7.")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"input": "a", "output": {"results": [{"outputText": "b"}], "usage": {}}}, "a reply of an unknown shape"),
        ({"input": {"model": "m", "inputs": "a"}, "output": "b"}, "with the keys 'model', 'inputs'"),
        ({"input": {"log": [{"sender": "user", "body": "a"}]}, "output": "b"}, "a chat of an unknown shape"),
        ({"input": str([ASKED]), "output": "b"}, "Python's notation"),
        ({"input": [ASKED], "output": {"generations": [[{"text": "b"}]]}}, "a reply of an unknown shape"),
        ({"messages": [said("user", [{"words": "a"}]), DONE]}, "list of blocks, each with a type"),
    ],
)
def test_a_request_or_reply_of_an_unknown_shape_is_refused_and_not_learnt_as_json(tmp_path, row, message):
    with pytest.raises(EprError, match=f"line 1: .*{message}"):
        dataset(tmp_path, [row]).file("train")


@pytest.mark.parametrize(
    "value",
    [
        {"role": "admin", "content": "x"},
        [{"role": "user", "name": "root"}],
        {"choices": [{"text": "a", "correct": True}]},
        {"model": "T", "usage": "daily"},
        [{"type": "city", "text": "Ashby"}],
    ],
)
def test_other_json_stays_the_text_of_a_table(tmp_path, value):
    row = {"input": value, "output": value, "attributes": [{"key": 1, "value": 2}, 3], "custom_id": 1, "body": {}}
    file = dataset(tmp_path, [row]).file("train")
    assert (pairs(file), file.is_log) == ([(json.dumps(value),) * 2], False)


def test_a_finished_chat_beside_a_label_is_an_input_if_it_is_named_so(tmp_path):
    rows = [{"topic": "alarms", "conversations": [ASKED, DONE]}]
    file = dataset(tmp_path, rows, input="conversations", output="topic").file("train")
    assert pairs(file) == [(json.dumps([ASKED, DONE]), "alarms")]


@pytest.mark.parametrize("name", ["t.jsonl", "t.json", "t.jsonl.gz", "t.parquet", "t.csv"])
@pytest.mark.parametrize("style", ["openai", "sharegpt"])
def test_every_container_gives_the_same_examples_instruction_tools_and_scopes(tmp_path, name, style):
    nap = {
        "type": "function",
        "function": {"name": "nap", "parameters": {"type": "object", "properties": {"why": {"type": "string"}}}},
    }
    calls = [
        {"name": "ring", "arguments": {"at": n}} if n % 2 else {"name": "nap", "arguments": {"why": 'é, "x"'}}
        for n in range(12)
    ]
    rows = []
    for n, call in enumerate(calls):
        if style == "openai":
            row = {"messages": chat(f"ask {n}", called(tuple(call.values())), "Be brief."), "tools": [TOOL, nap]}
        else:
            turns = [{"from": "human", "value": f"ask {n}"}, {"from": "function_call", "value": json.dumps(call)}]
            row = {"conversations": turns, "system": "Be brief.", "tools": json.dumps([FUNCTION, nap["function"]])}
        rows.append(row | {"customer": n % 3})
    found = dataset(tmp_path, rows, name, scope="customer")
    assert found.file("train").examples == [
        Example(f"ask {n}", json.dumps(call, ensure_ascii=False), scope=str(n % 3)) for n, call in enumerate(calls)
    ]
    assert (found.setups["1"], found.file("train").unused_columns) == (("Be brief.", [TOOL, nap]), [])


@pytest.mark.parametrize(
    ("turns", "message"),
    [
        ("[{'role': 'user'}]", "Python's notation"),
        ('[{"role": "user"', "not valid JSON"),
        ({"role": "user"}, "not a list"),
        (["hi", "ho"], "turn 1 does not say who speaks"),
        ([ASKED, said("narrator", "x")], "turn 2 has the role 'narrator'"),
        ([ASKED, said("assistant", None, tool_calls=[{"function": {}}])], "names no function"),
        ([ASKED, {"from": "function_call", "value": "ring(7)"}], "the call in turn 2 is not valid JSON"),
        ([ASKED, said("assistant", [7])], "list of blocks"),
        ([ASKED, called(("ring", '{"at": "\\ud83d"}'))], "half of a character"),
        ([ASKED, said("assistant", "x" * 100_001)], "the limit is 100,000"),
    ],
)
def test_a_bad_chat_is_refused_with_its_line_and_cause(tmp_path, turns, message):
    with pytest.raises(EprError, match=rf"t\.jsonl: line 2\b.*{re.escape(message)}"):
        read(tmp_path, [ASKED, CALL], turns)


KEYS = st.sampled_from(
    ["role", "from", "content", "value", "tool_calls", "function", "name", "arguments", "type", "text"]
)
LEAVES = (
    st.none()
    | st.integers(0, 1)
    | st.sampled_from(["user", "assistant", "function_call", "tool_use", "tool_result", "{}"])
)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4), max_leaves=8
)


@given(turn=st.dictionaries(KEYS, VALUES, max_size=4))
def test_any_reply_gives_an_example_or_a_count_or_a_message(tmp_path_factory, turn):
    try:
        file = read(tmp_path_factory.getbasetemp(), [ASKED, {"role": "assistant"} | turn])
    except EprError as error:
        assert "line 1" in str(error)
    else:
        assert len(file.examples) + sum(file.log.left_out.values()) >= 1


def damaged(value, rng):
    """Return the value with one of its parts replaced by something of another type, or removed."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice([None, 0, 1.5, True, "", "x", [], [None], [[]], {}, {"type": {}}, [{"type": "text"}]])
    copy, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.1:
        del copy[key]
    else:
        copy[key] = damaged(value[key], rng)
    return copy


@pytest.mark.parametrize("producer", PRODUCERS)
def test_a_damaged_row_of_any_producer_is_read_or_refused_with_a_message(tmp_path, producer):
    rng, row = random.Random(producer), PRODUCERS[producer]
    for _ in range(40):
        with suppress(EprError):
            dataset(tmp_path, [row, damaged(row, rng)]).file("train")


def test_real_logs_give_every_turn_of_their_good_runs(data_dir):
    def read(folder, **keys):
        return own.OwnDataset("x", own.OwnFiles(**keys), data_dir / "own" / folder, None).file("train")

    hwu = read("hwu64", train="dev.jsonl.gz", tools="tools.json")
    assert (len(hwu.examples), hwu.log.setups[""].instruction[:25]) == (1076, "You are a home assistant.")
    assert hwu.log.setups[""].tools == json.loads((data_dir / "own/hwu64/tools.json").read_text())
    assert read("tau-airline", train="log.jsonl.gz").log.left_out == {"failed or voted down": 116}
