"""Whatever the conversation, a rewrite keeps its content and gives a request that the strict party takes."""

import json
from itertools import count

from hypothesis import given
from hypothesis import strategies as st

from epr_assets.runtime import dialects
from tests.servers import broken_rule


@st.composite
def requests(draw):
    """Each text, call and result holds a marker of its own."""
    markers = (f"marker{number}." for number in count())
    turns = [{"role": "system", "content": next(markers)}]
    for step in draw(st.lists(st.sampled_from(["user", "assistant", "system", 1, 2, 3]), min_size=1, max_size=8)):
        if isinstance(step, str):
            text = next(markers)
            turns.append({"role": step, "content": draw(st.sampled_from([text, [{"type": "text", "text": text}]]))})
        else:
            functions = [{"name": next(markers), "arguments": "{}"} for _ in range(step)]
            calls = [{"id": f"{len(turns)}_{at}", "type": "function", "function": f} for at, f in enumerate(functions)]
            turns.append({"role": "assistant", "content": None, "tool_calls": calls})
            turns += [
                {"role": "tool", "tool_call_id": call["id"], "content": next(markers)}
                for call in draw(st.permutations(calls))
            ]
    return {"messages": turns, "tools": [{"type": "function", "function": {"name": "f"}}]}


@given(requests(), st.sampled_from([dialects.tools_as_text, *dialects.TEMPLATE_REPAIRS.values()]))
def test_a_rewrite_loses_nothing_changes_no_input_and_is_idempotent(request, rewrite):
    before = json.dumps(request)
    rewritten = rewrite(request)
    assert json.dumps(request) == before
    assert json.dumps(rewritten).count("marker") == before.count("marker")
    assert broken_rule(rewritten) is None
    assert rewrite(rewritten) == rewritten


@given(requests())
def test_users_and_replies_alternate_once_calls_and_results_are_set_aside(request):
    _, *turns = dialects.alternating(request)["messages"]
    roles = [turn["role"] for turn in turns if turn["role"] != "tool" and not turn.get("tool_calls")]
    assert roles == (["user", "assistant"] * len(roles))[: len(roles)]


@given(requests())
def test_each_single_call_is_followed_by_its_result(request):
    turns = dialects.short_call_ids(dialects.one_call_a_turn(request))["messages"]
    for at, turn in enumerate(turns):
        if turn.get("tool_calls"):
            (call,) = turn["tool_calls"]
            assert turns[at + 1]["tool_call_id"] == call["id"]
            assert len(call["id"]) == 9


def test_an_id_that_a_log_repeats_is_renumbered_once_the_server_refuses_it():
    call = {"id": "call_0", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    step = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "call_0", "content": "ok"}]
    request, dialect = {"messages": [{"role": "user", "content": "go"}, *step, *step]}, dialects.Dialect()
    assert broken_rule(dialect.adapt(request))
    dialect.learn("messages.3.content.0: `tool_use` ids must be unique")
    assert broken_rule(dialect.adapt(request)) is None
