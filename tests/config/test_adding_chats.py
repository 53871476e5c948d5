import json
import tomllib

import pytest

from epr_assets.config.project import Project
from epr_assets.reads.data import TEMPLATE
from epr_assets.runtime.example import Example
from tests.data.logs import CALL, FUNCTION, RING, TOOL, called, chat, write

ROWS = [{"messages": chat(f"ask {n}", CALL, "Be brief.")} for n in range(12)]


def add(workspace, rows, *flags, name="t.jsonl", code=0):
    write(workspace.folder / name, rows)
    return workspace.epr("add", "new", name, *flags, code=code).output


def table(workspace):
    return tomllib.loads((workspace.folder / "epr.toml").read_text())["datasets"]["new"]


def added(workspace):
    return Project.load(workspace.folder).dataset("new")


def template(workspace, **overrides):
    return workspace.pipeline("new", overrides).resolver[TEMPLATE]


def test_a_log_of_calls_gets_its_instruction_its_tools_and_the_json_metric(workspace):
    tools = write(workspace.folder / "tools.json", [FUNCTION])
    write(workspace.folder / "dev.jsonl", [{"messages": chat("rest", called(("nap", "")), "Be brief.")}])
    told = add(workspace, ROWS, "--dev", "dev.jsonl", "--tools", "tools.json")
    assert "call a tool which is not defined: 1 ('nap')" in told
    assert table(workspace) == {
        "train": "t.jsonl",
        "dev": "dev.jsonl",
        "tools": "tools.json",
        "chat": "messages",
        "evaluation": {"metric": "json"},
    }
    assert (template(workspace).instruction, template(workspace).tools) == ("Be brief.", [TOOL])
    assert [template(workspace, **{"prompt.instruction": own}).instruction for own in ("Mine.", "")] == ["Mine.", ""]
    assert tools in Project.load(workspace.folder).files("new")


def test_an_edited_tool_makes_the_prompts_stale_and_a_system_message_the_held_out_requests_too(workspace):
    def versions():
        pipeline = workspace.pipeline("new")
        return pipeline.fingerprint("examples"), pipeline.fingerprint("bm25/prompts")

    write(workspace.folder / "tools.json", [FUNCTION])
    add(workspace, ROWS, "--tools", "tools.json")
    seen = [versions()]
    write(workspace.folder / "tools.json", [TOOL])
    assert versions() == seen[0]
    write(workspace.folder / "tools.json", [FUNCTION | {"description": "Wake someone."}])
    seen.append(versions())
    write(workspace.folder / "t.jsonl", [{"messages": chat(f"ask {n}", CALL, "Be kind.")} for n in range(12)])
    assert [len(set(kind)) for kind in zip(*seen, versions(), strict=True)] == [2, 3]


def test_what_epr_toml_sets_for_all_datasets_is_not_overruled(workspace):
    workspace.configure({"evaluation.metric": "f1", "prompt.instruction": "Mine."})
    assert "your prompt.instruction replaces: 'Be brief.'" in add(workspace, ROWS)
    assert "evaluation" not in table(workspace)


@pytest.mark.parametrize(
    ("rows", "fact"),
    [
        (ROWS, "Tools: 1, derived from the calls"),
        ([row | {"tools": [FUNCTION, {"name": "alarm.set"}]} for row in ROWS], "would refuse 'alarm.set'"),
        ([*ROWS, {"messages": chat("a", CALL, "Be long.")}], "which they keep: 1 (line 13)"),
        ([*ROWS, {"messages": chat("a", "b", "Be brief.") + chat("c", "d")}], "Metric: calls"),
        ([*ROWS, {"messages": chat("I am kim@shop.test", CALL)}], "1 e-mail address"),
        ([row | {"tools": [FUNCTION, {"name": f"t{n}"}]} for n, row in enumerate(ROWS)], "Tools: 13"),
        ([{"messages": chat(f"ask {n}", "No."), "tools": [TOOL]} for n in range(12)], "Tools: none is used"),
        ([row | {"prompt": "p", "category": "c"} for row in ROWS], "Unused columns: 'prompt', 'category'"),
        ([{"input": row["messages"], "output": "An alarm."} for row in ROWS], "output:  An alarm."),
        ([row | {"Context": "c"} for row in ROWS], "chat = 'messages', context = 'Context'"),
        ([row | {"question": f"q{n}", "answer": "a"} for n, row in enumerate(ROWS)], "Unused columns: 'messages'"),
    ],
)
def test_it_says_how_a_log_was_read(workspace, rows, fact):
    assert fact in add(workspace, rows)


def test_nothing_is_said_to_be_masked_if_epr_toml_turns_masking_off(workspace):
    workspace.configure({"data.mask": False})
    assert "Masked" not in add(workspace, [*ROWS, {"messages": chat("I am kim@shop.test", CALL)}])


def test_a_dev_context_that_the_template_cannot_show_is_named(workspace):
    write(workspace.folder / "dev.jsonl", [{"messages": chat("a", "b", "Be long.")}])
    assert "hides the context of 1 rows" in add(workspace, ROWS, "--dev", "dev.jsonl")


def test_chats_under_another_name_are_named_as_the_input(workspace):
    add(workspace, [{"log": row["messages"]} for row in ROWS], "--input", "log", name="t.csv")
    assert added(workspace).file("train").examples[0] == Example("ask 0", RING)


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([{"messages": row["messages"][:2]} for row in ROWS], [], "(left out: 12 with no reply)"),
        ([*ROWS, {"messages": chat("a", CALL), "tools": [{}]}], [], "line 13: tool 1 has no name"),
        (ROWS, ["--tools", "none.json"], "none.json: there is no such file"),
        (ROWS, ["--scope", "customer"], "no column 'customer' for the scope"),
        (
            [{"conversation": f"A: hi {n}", "summary": "hi"} for n in range(12)],
            [],
            "--input and the output with --output",
        ),
    ],
)
def test_a_bad_log_adds_nothing(workspace, rows, flags, message):
    before = (workspace.folder / "epr.toml").read_bytes()
    assert message in add(workspace, rows, *flags, code=2)
    assert (workspace.folder / "epr.toml").read_bytes() == before


def test_requests_and_replies_are_found_by_their_content_and_several_files_are_one(workspace):
    rows = [{"sent": row["messages"][:2], "got": {"choices": [{"message": CALL}]}, "source": "app"} for row in ROWS]
    write(workspace.folder / "more.jsonl", rows[6:])
    assert "12 examples from t.jsonl and more.jsonl" in add(workspace, rows[:6], "more.jsonl")
    assert table(workspace).items() >= {"input": "sent", "output": "got"}.items()
    assert added(workspace).file("train").examples[-1] == Example("ask 11", RING)


def test_a_file_with_no_header_has_its_scope_by_number(workspace):
    rows = [(f"open gate {n}", f"open({n})", "acme") for n in range(10)]
    workspace.write_table("t.csv", rows[1:], rows[0])
    workspace.epr("add", "new", "t.csv", "--input", "1", "--output", "2", "--scope", "3")
    assert added(workspace).file("train").examples[0] == Example("open gate 0", "open(0)", scope="acme")


@pytest.mark.parametrize(
    ("columns", "instruction", "first"),
    [
        (lambda n: {"instruction": f"do {n}", "input": "x"}, "", Example("do 0", "y", "x")),
        (lambda n: {"instruction": f"do {n}", "input": "", "system": "Be brief."}, "Be brief.", Example("do 0", "y")),
        (lambda n: {"instruction": "Sort.", "input": f"x{n}"}, "Sort.", Example("x0", "y")),
        (lambda n: {"instruction": f"do {n % 2}", "input": f"x{n}"}, "", Example("x0", "y", "system: do 0")),
    ],
)
def test_alpaca_is_read_whether_its_instructions_differ_or_repeat(workspace, columns, instruction, first):
    assert "Unused" not in add(workspace, [columns(n) | {"output": "y"} for n in range(12)], name="t.json")
    assert (added(workspace).setups[""].instruction, added(workspace).file("train").examples[0]) == (instruction, first)


@pytest.mark.parametrize(
    ("output", "metric"), [({"a": 1}, "json"), ("```json\n[1]\n```", "json"), (7, None), ("[IN:CALL ]", None)]
)
def test_json_is_the_metric_where_outputs_are_objects_or_lists(workspace, output, metric):
    add(workspace, [{"input": f"ask {n}", "output": output} for n in range(12)])
    assert table(workspace).get("evaluation", {}).get("metric") == metric


def test_evaluate_compares_json(workspace):
    write(workspace.folder / "p.jsonl", [{"gold": {"a": 1}, "prediction": json.dumps({"a": a})} for a in (1.0, True)])
    assert workspace.json("evaluate", "p.jsonl", "--metric", "json")["verdicts"] == [True, False]


def test_add_says_how_large_the_dev_split_really_is(workspace):
    chats = [{"messages": chat(f"ask {word}", "Sure?") + chat("yes", f"did {word}")} for word in "abcdefghijkl"]
    told = add(workspace, chats)
    dev = added(workspace).read("dev", workspace.pipeline("new").settings.data, workspace.folder).examples
    assert f"by a hash: {len(dev)} ({len(dev) // 2} independent), which is too few" in told
