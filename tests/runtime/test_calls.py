import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epr_assets import EprError
from epr_assets.runtime.chat import calls_text, describe_tools, read_calls, turn_text
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import Packer, Tokens
from epr_assets.runtime.template import Template

PROPERTIES = {"time": {"type": "string"}, "loud": {"type": "boolean"}, "day": {"enum": ["mon", "tue"]}}
TOOLS = [{"type": "function", "function": {"name": "wake", "description": "Set\nan alarm.", "parameters": {}}}]
TOOLS[0]["function"]["parameters"]["properties"] = PROPERTIES
CALL = '{"name": "wake", "arguments": {"time": "six"}}'

functions = st.fixed_dictionaries(
    {"name": st.text(min_size=1), "arguments": st.dictionaries(st.text(), st.text() | st.integers(), max_size=3)}
)


@given(st.lists(functions, min_size=1, max_size=3))
def test_calls_are_one_line_and_come_back_from_their_turns_unchanged(calls):
    output = calls_text({"name": call["name"], "arguments": json.dumps(call["arguments"])} for call in calls)
    assert "\n" not in output
    assert read_calls(output) == calls
    _, said, *results = Template(tools=TOOLS).example_turns([Example("a", output)], Example("b"))
    assert turn_text(said) == output
    assert [turn["tool_call_id"] for turn in results] == [call["id"] for call in said["tool_calls"]]


@pytest.mark.parametrize("output", ["", "yes", "[]", "{}", "3", '{"name": "a"}', '{"name": 1, "arguments": {}}'])
def test_other_outputs_hold_no_calls(output):
    assert read_calls(output) == []


def test_calls_become_turns_only_where_there_are_tools():
    examples, query = [Example("up", CALL), Example("hi", "Hello."), Example("again", CALL)], Example("now")
    turns = Template(tools=TOOLS).messages(examples, query)
    assert [turn["role"][0] for turn in turns] == list("uatuauatu")
    assert turns[1]["tool_calls"][0]["function"] == {"name": "wake", "arguments": '{"time": "six"}'}
    assert turns[2]["tool_call_id"] != turns[7]["tool_call_id"]
    assert Template().messages(examples[:1], query)[1] == {"role": "assistant", "content": CALL}


def test_definitions_stand_in_a_text_prompt_but_not_in_its_budget_or_a_scored_pair(tiny_lm):
    line = 'wake(time, loud: boolean, day: "mon" | "tue"): Set an alarm.'
    assert describe_tools(TOOLS).splitlines()[1] == line
    example, tokens = Example("up", CALL), Tokens.from_model(tiny_lm)
    with_tools, without = (Packer(Template(tools=tools), tokens, 69, 9, 8, False) for tools in (TOOLS, ()))
    assert with_tools.render([example], Example("now")).endswith(f"{line}\n\nup\t{CALL}\nnow\t")
    assert with_tools.size([example], example) > with_tools.budget
    assert with_tools.choose(lambda _: [example], example) == [example]
    assert with_tools.template.pair(example, example, True) == without.template.pair(example, example, True)


def test_earlier_turns_become_a_context_without_the_system_turn():
    turns = [
        {"role": "system", "content": "Help."},
        {"role": "user", "content": [{"type": "text", "text": "up"}, {"type": "image_url", "image_url": {}}]},
        {"role": "assistant", "tool_calls": [{"function": {"name": "wake", "arguments": '{"time":"six"}'}}]},
    ]
    turns.append({"role": "tool", "content": "ok"})
    assert Template().asking(turns, None, "").context == f"user: up\nassistant: {CALL}"


@pytest.mark.parametrize("turns", [["hi"], [{"content": "a"}], [{"role": "user", "content": 3}]])
def test_malformed_turns_are_refused(turns):
    with pytest.raises(EprError, match="turn"):
        Template().asking(turns, None, "")
