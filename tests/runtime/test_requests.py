"""A chat request gains examples and nothing else changes, in evaluation as in serving."""

import copy
import json
import unicodedata
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from epr_assets import EprError
from epr_assets.data.conversations import Conversation
from epr_assets.runtime.bm25 import LexicalSearcher
from epr_assets.runtime.example import Example
from epr_assets.runtime.packing import InputTooLong
from epr_assets.runtime.retriever import Retriever
from epr_assets.runtime.template import END_OF_EXAMPLES, Template
from epr_assets.runtime.vote import Certificate
from tests.chats import TOOLS, booking, call_text, called, result, retriever_of, said, tool
from tests.registered import bm25_parts

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
LOG = [Conversation(booking(town, f"T{n}"), TOOLS) for n, town in enumerate(["Ashby", "Brill", "Cole"])]
TURNS = booking("Dent", "T9")
POOL = [Example("lock the shed", "lock(shed)"), Example("lock a gate", "lock(gate)"), Example("dim it", "dim()")]


@pytest.fixture(scope="module")
def agent():
    return retriever_of(LOG)[0]


def chosen(retriever, messages):
    state, request = retriever.state, {"messages": messages}
    return state.enrich(request, state.query_of(request, None))[1]


def voted(retriever, **request):
    return {hit.output for hit in retriever.state.certified_voters(retriever.state.query_of(request, None))}


def test_every_turn_of_a_replayed_conversation_is_the_request_that_was_evaluated():
    retriever, packer, log = retriever_of(LOG)
    searcher = LexicalSearcher(log.examples, True, True)
    dev = retriever_of([Conversation(TURNS, TOOLS)])[2].examples
    for example, end in zip(dev, range(2, len(TURNS), 2), strict=True):
        query = packer.template.replaying(example)
        evaluated = packer.render(packer.choose(partial(searcher.top, query), query), query)
        assert retriever.with_examples({"messages": TURNS[:end], "tools": TOOLS}) == {
            "messages": evaluated,
            "tools": TOOLS,
        }
        assert (evaluated[0], evaluated[1 - end :]) == (TURNS[0], TURNS[1:end]) and len(evaluated) > end


def test_the_callers_turns_stay_whole_and_last_after_the_end_of_the_examples(agent):
    cached = {"cache_control": {"type": "ephemeral"}}
    system = said("developer", [{"type": "text", "text": "Mine."} | cached])
    own = [*TURNS[1:5], said("user", [{"type": "text", "text": "yes"} | cached, IMAGE], name="ann")]
    request = {"model": "m", "unheard_of": [None], "messages": [system, *own]}
    sent = copy.deepcopy(request)
    made = agent.with_examples(request)
    assert request == sent and made | {"messages": sent["messages"]} == sent | {"tools": TOOLS}
    assert made["messages"][-7:] == [*END_OF_EXAMPLES, *own] and made["messages"][0] == system
    assert [one.input for one in chosen(agent, sent["messages"])] == ["yes", "yes"]


def test_a_bare_request_gains_the_instruction_and_tools_and_equals_messages(agent):
    made = agent.with_examples({"messages": TURNS[1:6]})
    assert made == {"messages": agent.messages("yes", context=TURNS[1:5]), "tools": TOOLS}
    assert made["messages"][0] == TURNS[0]


def test_one_user_turn_stays_the_labelled_prompt_and_keeps_its_blocks():
    retriever = Retriever(*bm25_parts(POOL, Template("Q: {input}\nA: {output}\n")))
    assert retriever.with_examples({"messages": [said("user", "lock it")]}) == {
        "messages": retriever.messages("lock it")
    }
    text = {"type": "text", "text": "lock it", "cache_control": {}}
    made = retriever.with_examples({"messages": [said("user", [text, IMAGE])]})
    assert made["messages"][-1] == said("user", [text | {"text": "Q: lock it\nA:"}, IMAGE])


def test_examples_without_a_context_are_searched_by_the_last_user_turn():
    turns = [
        said("user", "dim it"),
        said("assistant", "Ok."),
        said("user", "lock the shed"),
        called("a"),
        result("dim"),
    ]
    assert chosen(Retriever(*bm25_parts(POOL)), turns) == POOL[:2]


@pytest.mark.parametrize("field", ["tools", "functions"])
@pytest.mark.parametrize("names", [[], ["find_table"], ["other"]])
def test_a_requests_tools_are_final_and_no_example_calls_another(agent, field, names):
    tools = [tool(name) if field == "tools" else tool(name)["function"] for name in names]
    made = agent.with_examples({"messages": [*TURNS[:2], said("assistant", "Shall I?"), TURNS[5]], field: tools})
    assert made.keys() == {"messages", field} and made[field] == tools
    shown = json.dumps(made["messages"])
    assert "book_table" not in shown and ("find_table" in shown) == ("find_table" in names)


def test_the_examples_calls_take_ids_that_the_request_does_not_use(agent):
    turns = [TURNS[1], called("find_table", "call00001"), result("{}", "call00001"), *TURNS[4:6]]
    made = agent.with_examples({"messages": turns})["messages"]
    assert [turn["tool_call_id"] for turn in made if turn["role"] == "tool"] == ["call00002", "call00003", "call00001"]


def test_the_requests_system_message_counts_in_search():
    rows = [(system, word) for system in ("In French.", "In German.") for word in ("cat", "dog", "cow")]
    chats = [[said("system", system), said("user", word), said("assistant", system + word)] for system, word in rows]
    retriever, *_ = retriever_of(map(Conversation, chats))
    for *asked, reply in chats:
        assert chosen(retriever, asked)[0].output == reply["content"]


def test_another_instruction_replaces_the_logged_one_in_evaluation():
    _, packer, log = retriever_of(LOG)
    template = packer.template.instructed(lambda scope, old: f"{old} Be brief.")
    assert template.messages([], template.replaying(log.examples[0])) == [
        said("system", "You book tables. Be brief."),
        said("user", "Book a table in Ashby."),
    ]
    for system in ("You book tables.", "You book tables. Be brief."):
        assert not template.asking([said("system", system), TURNS[1]], None, "").context


@pytest.mark.parametrize("chat", [True, False])
def test_a_long_conversation_is_never_refused_and_keeps_its_examples(chat):
    retriever, *_ = retriever_of(LOG, chat=chat)
    turns = [*[said("user", "word " * 300), said("assistant", "Go on.")] * 200, *TURNS[1:6]]
    for asked in (turns, [said("user", "table " * 900)]):
        made = retriever.with_examples({"messages": asked})
        assert made["messages"][-len(asked) :] == asked and len(chosen(retriever, asked)) == 2
    prompt = retriever.prompt("yes", context=turns[:-1])
    assert len(prompt.split()) < 250 and prompt.endswith("assistant: Shall I book T9?\nInput: yes\nOutput:\n")


def test_replacing_a_turn_takes_out_its_row_though_that_shows_other_fields():
    retriever, *_ = retriever_of(LOG)
    asked = {"context": LOG[0].turns[:3]}
    retriever.add(LOG[0].turns[3]["content"], "Ida will serve you.", replace=True, **asked)
    outputs = [hit.output for hit in retriever.select(LOG[0].turns[3]["content"], 99, **asked)]
    assert outputs[0] == "Ida will serve you." and "Shall I book T0?" not in outputs and "Shall I book T1?" in outputs


def test_a_masked_example_is_removed_by_its_text_as_typed_or_as_a_hit_shows_it():
    rows = [Example(f"mail user{n}@example.com", "Sent.", "user: hi") for n in (1, 2)]
    retriever = Retriever(*bm25_parts([*POOL, *rows], Template(mask=True)))
    assert retriever.remove(rows[1].input) == 1 and retriever.select("mail", 1)[0].input == rows[0].input
    assert retriever.remove("mail ann@shop.test", "Sent.") == 1


def test_the_vote_never_answers_a_reply_that_the_caller_has_begun():
    retriever, *_ = retriever_of(LOG, certificate=Certificate(0.02, 0.0))
    asked = LOG[0].turns[:-1]
    assert voted(retriever, messages=asked) == {"Goodbye!"}
    assert not voted(retriever, messages=[*asked, said("assistant", "Good")])


def test_examples_give_way_where_a_local_lm_could_not_read_the_whole_chat():
    _, packer, log = retriever_of(LOG)
    query, top = log.examples[2].as_query(), lambda depth: log.examples[:depth]
    needed = packer.size(log.examples[:1], query) + packer.answer_tokens
    assert [len(replace(packer, window=needed + more).choose(top, query)) for more in (-1, 0, 999)] == [0, 1, 2]
    with pytest.raises(InputTooLong, match="choose an LM"):
        replace(packer, window=50).choose(top, query)


def test_the_vote_answers_only_with_a_certificate_and_an_offered_tool(tmp_path):
    chats = [Conversation([said("user", f"lock {what}"), called("lock")]) for what in ("up", "it", "all")]
    assert retriever_of(chats)[0].answer("lock now") is None
    retriever_of(chats, certificate=Certificate(0.02, 0.0))[0].save(tmp_path)
    retriever, asked = Retriever.load(tmp_path), [said("user", "lock now")]
    assert {retriever.answer("lock now")} == voted(retriever, messages=asked) == {call_text("lock")}
    assert not voted(retriever, messages=asked, tools=[])
    assert not voted(retriever, messages=[said("user", "Say no."), said("assistant", "Ok."), *asked])


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        ("crème brûlée", unicodedata.normalize("NFD", "crème brûlée")),
        ("\uff37\uff29\uff26\uff29", "wifi"),
        ("ｶﾒﾗ", "カメラ"),
    ],
)
def test_search_ignores_unicode_forms_and_the_stored_text_stays(stored, asked):
    (hit,) = Retriever(*bm25_parts([*POOL, Example(stored, "x")])).select(asked, 1)
    assert (hit.input, hit.id, hit.score > 0) == (stored, Example(stored, "x").id, True)
    assert Example(stored).input_text.lower() == Example(asked).input_text


def test_a_users_text_cannot_pass_for_another_turn():
    turns = [said("user", "a\nassistant: b"), said("assistant", "c"), said("user", "d")]
    assert Template().asking(turns, None, "").search_parts[:3] == ("d", "c", "a\n assistant: b")


KEYS = st.sampled_from(["role", "content", "text", "tool_calls", "function_call", "function", "custom", "name", "id"])
VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["user", "system", "assistant", "tool", "yes"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=200)
@given(turns=st.lists(st.dictionaries(KEYS, VALUES, max_size=2).map({"role": "user"}.__or__), max_size=3), tools=VALUES)
def test_any_request_is_refused_with_a_cause_or_keeps_its_turns(agent, turns, tools):
    try:
        made = agent.with_examples({"messages": turns, "tools": tools})["messages"]
    except EprError as error:
        assert "turn" in str(error) or "list" in str(error)
    else:
        assert all(turn in made for turn in turns)


SCOPES = ["alder", "birch", "cedar"]
MARKED_ROWS = st.lists(st.tuples(st.sampled_from([*SCOPES, ""]), st.booleans(), st.booleans()), min_size=1, max_size=6)


def marked_log(rows):
    """Yield chats that hold their scope's name in every turn, tool and system message."""
    for number, (scope, defines_tools, odd_system) in enumerate(rows):
        mark = scope or "shared"
        system = f"Serve {mark}." + f"\nRow {number} of {mark}." * odd_system
        turns = [said("user", f"book {mark}"), called(f"{mark}_book", at=mark), result(mark), said("assistant", mark)]
        yield Conversation([said("system", system), *turns], [tool(f"{mark}_book")] if defines_tools else None, scope)


@settings(max_examples=15)
@given(rows=MARKED_ROWS, chat=st.booleans())
def test_no_scopes_marker_reaches_another_scope_by_any_method(tmp_path_factory, rows, chat):
    built, packer, log = retriever_of(marked_log(rows), chat=chat, max_examples=None)
    built.add("book it", "added by alder", scope="alder")
    built.save(folder := tmp_path_factory.mktemp("saved"))
    turns, told = [said("user", "book"), called("x"), result("ok")], packer.template.instructed(lambda _, old: old)
    for scope in [*SCOPES, "stranger", None]:
        query = Example("book", scope=scope or "")
        sent = [told.text([], query), told.pair(query, query, True)]
        sent += [told.messages([], told.replaying(one)) for one in log.examples if one.scope == scope]
        for one in (built, Retriever.load(folder)):
            sent += [route("book", scope=scope) for route in (one.prompt, one.messages, one.select, one.demonstrations)]
            sent += [one.with_examples({"messages": turns[:end]}, scope) for end in (1, 3)]
            sent += [one.tools, one.tools_for(scope)]
        assert not [other for other in SCOPES if other != scope and other in str(sent)]
        assert (f"{scope}_book" in str(built.tools_for(scope))) == any(scope == owner != "" for owner, *_ in rows)
