import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epr_assets import EprError
from epr_assets.runtime.dialects import plain_turns
from epr_assets.runtime.example import Example
from epr_assets.runtime.retriever import Retriever
from epr_assets.runtime.template import Template
from epr_assets.server.chat import with_examples
from epr_assets.server.upstream import Upstream
from epr_assets.settings import ServerSettings
from tests.registered import bm25_parts

TOOLS = [{"type": "function", "function": {"name": "lock", "parameters": {"type": "object"}}}]
LABELLED = "Context: {context}\nInput: {input}\nOutput:\n{output}\n"
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def turn(role, content):
    return {"role": role, "content": content}


def call(name):
    return {"id": name, "type": "function", "function": {"name": "lock", "arguments": "{}"}}


EXAMPLES = [turn("user", "lock a gate"), turn("assistant", "lock(gate)")]
EXAMPLES += [turn("user", "lock the shed"), turn("assistant", "lock(shed)")]


def calling():
    """A retriever with an instruction, tools, a context and a template that labels the user's turn."""
    output = '{"name": "lock", "arguments": {}}'
    pool = [Example("lock it", output, "user: the shed"), Example("lock it", f"[{output}, {output}]", "user: a gate")]
    return Retriever(*bm25_parts(pool, Template(LABELLED, "Call a tool.", tools=TOOLS)))


def test_the_examples_go_before_the_last_user_turn_and_nothing_else_changes(retriever):
    before = [turn("system", "Be brief."), turn("user", "dim my lamp"), turn("assistant", "done")]
    asked = turn("user", [{"type": "text", "text": " lock the shed"}, IMAGE]) | {"name": "ann"}
    after = [{"role": "assistant", "tool_calls": [call("a")]}, turn("tool", "locked") | {"tool_call_id": "a"}]
    request = {"model": "m", "seed": 2**70, "unheard_of": [None], "messages": [*before, asked, *after]}
    sent = copy.deepcopy(request)
    assert with_examples(retriever, request, None) == sent | {"messages": [*before, *EXAMPLES, asked, *after]}
    assert request == sent


def test_a_bare_request_becomes_the_prompt_that_was_evaluated():
    retriever = calling()
    made = with_examples(retriever, {"messages": [turn("user", "lock it")]}, None)
    assert made == {"messages": retriever.messages("lock it"), "tools": TOOLS}
    assert made["messages"][0] == turn("system", "Call a tool.")


def test_a_server_that_takes_no_tools_gets_them_as_text_as_in_the_evaluation():
    retriever, asked = calling(), turn("user", "lock it")
    upstream = Upstream.from_settings(ServerSettings(url="http://127.0.0.1/v1", omit_fields=("tools",)))
    evaluated = plain_turns(retriever.messages("lock it"), TOOLS)
    assert with_examples(retriever, {"messages": [asked]}, None, upstream.takes_tools) == {"messages": evaluated}
    own = with_examples(retriever, {"messages": [turn("system", "Mine."), asked]}, None, upstream.takes_tools)
    assert own["messages"] == [turn("system", evaluated[0]["content"].replace("Call a tool.", "Mine.")), *evaluated[1:]]


def test_a_request_keeps_its_own_instruction_tools_and_call_ids():
    earlier = [turn("developer", "Mine."), {"role": "assistant", "tool_calls": [call("call00001"), call("call00003")]}]
    made = with_examples(calling(), {"messages": [*earlier, turn("user", "lock it")], "tools": ["mine"]}, None)
    turns = made["messages"]
    assert (made["tools"], turns[:2]) == (["mine"], earlier)
    assert "system" not in [one["role"] for one in turns]
    ids = [one["id"] for said in turns[2:] for one in said.get("tool_calls", [])]
    assert ids == ["call00002", "call00004", "call00005"]
    assert [said["tool_call_id"] for said in turns if said["role"] == "tool"] == ids


@pytest.mark.parametrize(("thing", "calls"), [("the shed", 1), ("a gate", 2)])
def test_earlier_turns_are_the_context_and_a_labelled_turn_keeps_its_images(thing, calls):
    request = {"messages": [turn("user", thing), turn("user", [{"type": "text", "text": "lock it"}, IMAGE])]}
    turns = with_examples(calling(), request, None)["messages"]
    labelled = f"Context: user: {thing}\nInput: lock it\nOutput:"
    assert turns[-1] == turn("user", [IMAGE, {"type": "text", "text": labelled}])
    assert len([one for one in turns if "tool_calls" in one][-1]["tool_calls"]) == calls


def test_a_chat_that_outgrows_the_budget_keeps_its_turns_and_is_searched_by_the_latest():
    earlier = [turn("user", f"turn{number} " * 9) for number in range(2000)]
    turns = with_examples(calling(), {"messages": [*earlier, turn("user", "lock it")]}, None)["messages"]
    assert turns[1:2001] == earlier
    assert "turn1999" in turns[-1]["content"] and "turn1900" not in turns[-1]["content"]


def test_a_turn_without_text_gets_no_examples(retriever):
    request = {"messages": [turn("user", [IMAGE])]}
    assert with_examples(retriever, request, None) == request


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ("lock it", "valid list"),
        (["lock it"], "valid dictionary"),
        ([turn("system", "x")], "no turn with the role"),
        ([turn("user", 3)], "text or a list of blocks"),
        ([turn("user", "word " * 300)], "Shorten the input"),
    ],
)
def test_a_bad_chat_is_refused_with_the_cause(retriever, messages, cause):
    with pytest.raises(EprError, match=cause):
        with_examples(retriever, {"messages": messages}, None)


KEYS = st.sampled_from(["role", "content", "text", "tool_calls", "function_call", "function", "name", "id"])
VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["user", "system", "lock it"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=2).map(lambda rest: {"role": "user"} | rest), max_size=3))
def test_any_earlier_turns_are_refused_or_kept_as_they_are(turns):
    try:
        made = with_examples(calling(), {"messages": [*turns, turn("user", "lock it")]}, None)["messages"]
    except EprError as error:
        assert "turn" in str(error)
    else:
        assert any(made[start : start + len(turns)] == turns for start in (0, 1))
