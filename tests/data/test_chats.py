"""A log of chats gives the same examples in every format and container."""

import csv
import gzip
import json
import random
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epr_assets.data.chats.system import beyond, shared_instruction
from epr_assets.data.chats.tools import read_tools_file
from epr_assets.data.own import OwnDataset
from epr_assets.data.own_files import OwnFiles, read_file
from epr_assets.data.tables.read import Column, read_table
from epr_assets.errors import EprError
from epr_assets.runtime.chat import context_of
from epr_assets.runtime.example import Example

RING = '{"name": "ring", "arguments": {"at": 7}}'
SCHEMA = {"type": "object", "properties": {"at": {"type": "integer"}}}
FUNCTION = {"name": "ring", "description": "Set an alarm.", "parameters": SCHEMA}
TOOL = {"type": "function", "function": FUNCTION}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def called(*functions):
    calls = [
        {"id": "c", "type": "function", "function": {"name": name, "arguments": given}} for name, given in functions
    ]
    return said("assistant", None, tool_calls=calls)


def chat(request, reply, system=None):
    reply = said("assistant", reply) if isinstance(reply, str) else reply
    return [*([said("system", system)] if system else []), said("user", request), reply]


def write(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            cells = [[cell if isinstance(cell, str) else json.dumps(cell) for cell in row.values()] for row in rows]
            csv.writer(file).writerows([rows[0], *cells])
    else:
        text = json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows))
        path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def read(folder, *chats):
    return read_file(write(folder / "t.jsonl", [{"messages": turns} for turns in chats]), OwnFiles(), None)


def dataset(folder, rows, name="t.jsonl", **keys):
    return OwnDataset("x", OwnFiles(train=write(folder / name, rows).name, **keys), folder)


ASKED = said("user", "wake me")
CALL = called(("ring", '{"at":7}'))


@pytest.mark.parametrize(
    ("turns", "output"),
    [
        ([ASKED, CALL], RING),
        ([ASKED, CALL, said("tool", "set"), said("assistant", "Done.")], RING),
        ([ASKED, said("assistant", "One moment."), CALL, said("tool", "full"), called(("nap", ""))], RING),
        ([ASKED, called(("ring", {"at": 7}), ("nap", ""))], f'[{RING}, {{"name": "nap", "arguments": {{}}}}]'),
        ([ASKED, said("assistant", None, function_call={"name": "ring", "arguments": '{"at": 7}'})], RING),
        ([ASKED, said("assistant", "No.", tool_calls=[], function_call=None)], "No."),
        ([ASKED, said("assistant", "No.", tool_calls="[]")], "No."),
        ([ASKED, said("assistant", "No."), said("user", "please")], "No."),
        ([ASKED, said("assistant", "No."), said("user", "please"), said("assistant", "Bad.", weight=0)], "No."),
        ([ASKED, said("assistant", "<think>\nHm.\n</think>\n\nNo.")], "No."),
        ([ASKED, said("assistant", "  a\r\n  b\r\n")], "  a\n  b"),
        ([ASKED, said("assistant", {"at": 7})], '{"at": 7}'),
        ([ASKED, said("assistant", 0)], "0"),
        (
            [
                said(
                    "user",
                    [{"type": "image_url", "image_url": {"url": "x" * 200_000}}, {"type": "text", "text": "wake me"}],
                ),
                CALL,
            ],
            RING,
        ),
        ([{"from": "human", "value": "wake me"}, {"from": "GPT", "value": "No."}], "No."),
        (
            [
                {"from": "human", "value": "wake me"},
                {"from": "function_call", "value": RING},
                {"from": "observation", "value": "{}"},
                {"from": "gpt", "value": "Done."},
            ],
            RING,
        ),
        (
            [
                ASKED,
                said(
                    "assistant",
                    [{"type": "text", "text": "Sure."}, {"type": "tool_use", "name": "ring", "input": {"at": 7}}],
                ),
                said("user", [{"type": "tool_result", "content": "set"}]),
                said("assistant", "Done."),
            ],
            RING,
        ),
    ],
)
def test_a_chat_gives_its_last_answered_request_and_the_call_that_it_led_to(tmp_path, turns, output):
    assert read(tmp_path, turns).examples == [Example("wake me", output)]


def test_earlier_turns_are_the_context_that_an_application_would_pass(tmp_path):
    earlier = [said("developer", "Be brief."), ASKED, CALL, said("tool", "set"), said("assistant", "Done.")]
    file = read(tmp_path, [*earlier, *chat("thanks", "Welcome.")])
    context = f"user: wake me\nassistant: {RING}\ntool: set\nassistant: Done."
    assert (file.examples, file.instruction) == ([Example("thanks", "Welcome.", context)], "Be brief.")
    assert context_of(earlier) == context


def test_rows_that_give_no_example_are_counted(tmp_path):
    picture = said("user", [{"type": "image_url", "image_url": {"url": "x"}}])
    refused = said("assistant", None, refusal="No.")
    file = read(tmp_path, [ASKED], [ASKED, refused], [], None, [picture, CALL], [ASKED, CALL])
    assert file.describe() == "1 rows of t.jsonl (left out: 1 blank, 3 with no reply, 1 with no input)"


def test_a_log_with_a_row_for_each_request_shows_no_answer_in_another_rows_context(tmp_path):
    rows = []
    for number in range(60):
        turns = [turn for step in range(3) for turn in chat(f"ask {number}.{step}", f"reply {number}.{step}!")]
        rows += [{"messages": [said("system", "Be brief."), *turns[:end]]} for end in (2, 4, 6)]
    random.Random(0).shuffle(rows)
    file = dataset(tmp_path, rows).file("train")
    assert {example.input for example in file.examples} == {f"ask {number}.2" for number in range(60)}
    assert not any(one.output in other.context for one in file.examples for other in file.examples)
    assert file.left_out == {"continued in another row": 120}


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
    assert (found.instruction, found.tools, found.file("train").unused_columns) == ("Be brief.", [TOOL, nap], [])


def test_what_is_not_shared_of_a_system_message_stays_in_the_context(tmp_path):
    rows = [{"messages": chat(f"ask {n}", "No.", f"Be brief.\n\nIt is day {n}.")} for n in range(10)]
    write(
        tmp_path / "dev.jsonl",
        [{"messages": chat("a", "b", system)} for system in ("Be brief.\n\nLate.", "Be long.", None)],
    )
    found = dataset(tmp_path, rows, dev="dev.jsonl")
    assert [example.context for example in found.rows("dev").examples] == ["system: Late.", "system: Be long.", ""]
    assert (found.instruction, found.rows("train").examples[3].context) == ("Be brief.", "system: It is day 3.")


@given(st.lists(st.text("ab \n", max_size=8).map(str.strip), min_size=1, max_size=4))
def test_no_word_of_a_system_message_is_lost_or_added(systems):
    instruction = shared_instruction(systems)
    assert [f"{instruction} {beyond(instruction, system)}".split() for system in systems] == list(
        map(str.split, systems)
    )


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
    with pytest.raises(EprError, match=rf"t\.jsonl, line 2: .*{re.escape(message)}"):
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
        assert len(file.examples) + sum(file.left_out.values()) == 1


@pytest.mark.parametrize(
    "written",
    [
        [TOOL],
        {"model": "m", "tools": [TOOL]},
        {"functions": [FUNCTION]},
        FUNCTION,
        [{"type": "function", **FUNCTION}],
        [{"name": "ring", "description": "Set an alarm.", "input_schema": SCHEMA, "cache_control": {}}],
    ],
)
def test_every_form_of_a_definition_becomes_openais(tmp_path, written):
    (tmp_path / "tools.json").write_text(json.dumps(written), encoding="utf-8-sig")
    assert read_tools_file(tmp_path / "tools.json") == [TOOL]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "defines no tools"),
        ('{"tools": []}', "defines no tools"),
        ('[{"name": "a"}', "not valid JSON"),
        ('```json\n[{"name": "a"}]\n```', "Markdown code fence"),
        ('"ring"', "not a list"),
        ('[{"name": "a"}, {"description": "b"}]', "tool 2 has no name"),
        ('[{"name": "a"}, {"name": "a"}]', "2 tools are called 'a'"),
        ('[{"type": "web_search"}]', "of the type 'web_search'"),
        ('[{"name": "a", "parameters": {"at": {"type": "integer"}}}]', "not the JSON Schema of an object"),
        ('[{"name": "a", "parameters": {"properties": ["at"]}}]', "not the JSON Schema of an object"),
        ('[{"name": "a", "description": 1}]', "is not text"),
    ],
)
def test_a_bad_file_of_tools_is_refused_by_its_cause(tmp_path, text, message):
    (tmp_path / "tools.json").write_text(text)
    with pytest.raises(EprError, match=rf"tools\.json: .*{message}"):
        read_tools_file(tmp_path / "tools.json")


def test_tools_are_derived_from_the_training_rows_calls_alone(tmp_path):
    arguments = [{"at": 7, "days": ["mo"], "loud": True}, {"at": 7.5, "why": None, "loud": "very"}]
    rows = [{"messages": chat(f"ask {n}", called(("ring", arguments[n % 2])))} for n in range(10)]
    write(tmp_path / "dev.jsonl", [{"messages": chat("a", called(("nap", "")))}])
    properties = {
        "at": {"type": "number"},
        "days": {"type": "array", "items": {"type": "string"}},
        "loud": {"type": ["boolean", "string"]},
        "why": {"type": "string"},
    }
    function = {"name": "ring", "parameters": {"type": "object", "properties": properties}}
    assert dataset(tmp_path, rows, dev="dev.jsonl").tools == [{"type": "function", "function": function}]


def test_rows_that_differ_in_their_tools_give_the_commonest_definitions_in_any_order(tmp_path):
    older = [{"name": "nap"}, FUNCTION | {"description": "Old."}]
    rows = [{"messages": chat(f"ask {n}", CALL), "tools": [TOOL] if n else older} for n in range(12)]
    nap = {"type": "function", "function": {"name": "nap", "parameters": {"type": "object", "properties": {}}}}
    assert dataset(tmp_path, rows).tools == dataset(tmp_path, rows[::-1]).tools == [TOOL, nap]


def test_each_row_has_its_own_tools_though_equal_ones_are_spelled_once(tmp_path):
    lists = [[TOOL], [TOOL], None, [FUNCTION], [], [TOOL]]
    path = write(tmp_path / "t.jsonl", [{"n": 1, "tools": tools} if tools is not None else {"n": 1} for tools in lists])
    once, each = ([row[role] for row in read_table(path, [Column(role, "tools")]).rows] for role in ("tools", "other"))
    assert once == each == ["" if tools is None else json.dumps(tools) for tools in lists]


def test_a_log_without_calls_and_a_table_without_a_file_of_tools_have_none(tmp_path):
    assert not dataset(tmp_path, [{"messages": chat(f"ask {n}", "No."), "tools": [TOOL]} for n in range(12)]).tools
    table = [{"input": f"ask {n}", "output": RING, "system": "Unread."} for n in range(12)]
    plain = dataset(tmp_path, table)
    assert (plain.tools, plain.instruction) == ((), "")
    assert dataset(tmp_path, table, tools=write(tmp_path / "tools.json", [TOOL]).name).tools == [TOOL]


def test_hwu64_is_read_whole(data_dir):
    found = OwnDataset("x", OwnFiles(train="dev.jsonl.gz", tools="tools.json"), data_dir / "own/hwu64")
    assert (len(found.file("train").examples), found.instruction[:25]) == (1076, "You are a home assistant.")
    assert found.tools == json.loads((data_dir / "own/hwu64/tools.json").read_text())
