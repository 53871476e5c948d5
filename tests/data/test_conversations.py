"""Every assistant turn is an example, once, however the log is cut into rows."""

import gzip
import json
import random
import re
import tracemalloc
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epr_assets.data.conversations import Conversation, Setup, read_log, usual_opening
from epr_assets.runtime.chat import read_calls
from epr_assets.runtime.demonstrations import last_example, own_system
from epr_assets.runtime.example import read_examples, write_examples
from tests.chats import TOOLS, booking, call_text, called, result, said, tool


def read(*chats, **options):
    return read_log([Conversation(turns, line=line) for line, turns in enumerate(chats, 1)], **options)


def exchanges(name, count, greet=False):
    pairs = [("Hi", "Hello!")] * greet + [(f"ask {name}.{step}", f"reply {name}.{step}") for step in range(count)]
    return [turn for asked, reply in pairs for turn in (said("user", asked), said("assistant", reply))]


def test_each_assistant_turn_answers_a_user_or_a_result():
    log = read(booking("Ashby", "T1"))
    assert [(one.input, one.output) for one in log.examples] == [
        ("Book a table in Ashby.", call_text("find_table", town="Ashby")),
        ('{"table": "T1"}', "Shall I book T1?"),
        ("yes", call_text("book_table", table="T1")),
        ("booked", "It is yours, in Ashby."),
        ("Thanks!", "Goodbye!"),
    ]
    assert {(one.group, one.line) for one in log.examples} == {(log.examples[0].group, 1)} != {("", 1)}
    assert log.setups[""].instruction == "You book tables."


def test_a_demonstration_keeps_the_latest_turns_and_those_that_hold_its_values():
    turns = [said("user", "I live in Ashby."), said("assistant", "Noted."), *exchanges("a", 9)]
    last = read([*turns, said("user", "Find a table."), called("find_table", town="Ashby")]).examples[-1]
    assert last.context == "user: I live in Ashby.\nuser: ask a.8\nassistant: reply a.8"


def test_parallel_results_are_one_input_and_text_that_announces_a_call_is_no_example():
    calls = [said("assistant", "One moment."), called("a", "1"), called("b", "2")]
    log = read([said("user", "Go."), *calls, result("on", "1"), result("", "2"), said("assistant", "Done.")])
    first, second = log.examples
    assert (first.output, first.request.length) == (f"[{call_text('a')}, {call_text('b')}]", 1)
    assert second.input == "on\n(empty)"


def test_turns_that_give_no_example_are_counted():
    unlearnt = [said("user", "a"), said("assistant", "bad", weight=0), said("user", "b"), said("assistant", "good")]
    log = read(unlearnt, [said("user", "a")], [said("assistant", "Hello.")], [said("user", ""), said("assistant", "?")])
    assert [(one.context, one.output) for one in log.examples] == [("user: a\nassistant: bad", "good")]
    assert log.examples[0].request.messages[1] == said("assistant", "bad")
    assert log.left_out == {"with no reply": 1, "with no input": 2}


@given(st.lists(st.lists(st.sampled_from(["a", "b", "c"]), min_size=2, max_size=9), max_size=5), st.booleans())
def test_every_reply_is_an_example_or_is_counted(chats, opens_with_reply):
    roles = ["user", "assistant"] * 6
    rows = [list(map(said, roles[opens_with_reply:], texts)) for texts in chats]
    log = read(*rows)
    replies = sum(turn["role"] == "assistant" for turns in rows for turn in turns)
    assert len(log.examples) + log.left_out.total() + log.dropped.total() == replies


def test_a_chat_that_opens_as_another_closes_is_a_conversation_of_its_own():
    common = exchanges("common", 1)
    log = read([*exchanges("a", 2), *common], [*common, *exchanges("b", 2)])
    assert (len(log.examples), len({one.group for one in log.examples})) == (6, 2)


def test_a_rejected_reply_does_not_hide_another_chats_reply_to_the_same_question():
    turns = exchanges("a", 2)
    assert len(read([turns[0], said("assistant", "bad", weight=0)], turns).examples) == 2


@pytest.mark.parametrize("greet", [False, True])
@pytest.mark.parametrize("window", [3, 4, 5, 9, 99])
def test_a_row_for_each_request_gives_each_turn_once_and_one_group_for_each_conversation(window, greet):
    def groups(names, seed):
        chats = [exchanges(name, 7, greet) for name in names]
        rows = [turns[max(0, end - window) : end] for turns in chats for end in range(2, len(turns) + 1, 2)]
        random.Random(seed).shuffle(rows)
        examples = [one for one in read(*rows).examples if one.input != "Hi"]
        assert set(Counter(one.output for one in examples).values()) == {1} and len(examples) == 7 * len(names)
        return {(one.output[6], one.group) for one in examples}

    found = groups("abcdef", 0)
    assert len(found) == len({group for _, group in found}) == 6
    assert found < groups("abcdefgh", 1)


def test_a_stock_greeting_does_not_join_whole_conversations():
    assert len({one.group for one in read(*(exchanges(name, 2, greet=True) for name in "abcdef")).examples}) == 6


@pytest.mark.parametrize("verdict", [{"weight": 0}, {"content": "right"}])
def test_a_later_row_does_not_teach_a_reply_that_was_rejected_or_corrected(verdict):
    turns = exchanges("a", 2)
    assert "reply a.0" not in [one.output for one in read([turns[0], turns[1] | verdict], turns).examples]


def test_memory_grows_in_step_with_a_conversations_length():
    def peak(count):
        turns = exchanges("x" * 200, count)
        tracemalloc.start()
        read(turns)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(800) < 6 * peak(200)


def test_one_other_system_message_changes_only_its_own_row():
    systems = ["Answer."] * 12 + ["Write a title."]
    log = read(*([said("system", system), *exchanges(n, 1)] for n, system in enumerate(systems)))
    assert [one.context for one in log.examples] == [""] * 12 + ["system: Write a title."]
    assert log.setups == {"": Setup("Answer.")}
    assert log.odd_lines == [13]


@given(st.lists(st.text("ab \n", max_size=8).map(str.strip), min_size=1, max_size=3))
def test_no_word_of_a_system_message_is_lost_or_added(systems):
    instruction = usual_opening(Counter(systems))
    for system in systems:
        beyond = "".join(turn.text for turn in own_system(instruction, system))
        assert f"{instruction} {beyond}".split() == system.split()


def test_a_dev_file_takes_the_training_files_instruction():
    training = read(*([said("system", f"Be brief.\nIt is day {n}."), *exchanges(n, 1)] for n in range(4)))
    dev = read([said("system", "Be brief.\nIt is late."), *exchanges("a", 1)], training=training)
    assert (training.examples[3].context, dev.examples[0].context) == ("system: It is day 3.", "system: It is late.")


def test_a_scope_has_its_own_tools_and_the_shared_ones_and_a_stranger_only_what_all_have():
    def setups(*rows):
        chats = [
            Conversation([said("user", "go"), called(names[0])], list(map(tool, names)), scope) for scope, names in rows
        ]
        return {
            scope: "".join(t["function"]["name"] for t in own.tools) for scope, own in read_log(chats).setups.items()
        }

    assert setups(("p", "ax"), ("p", "b"), ("q", "cx")) == {"": "x", "p": "axb", "q": "cx"}
    assert setups(("p", "a"), ("", "s")) == {"": "s", "p": "as"}
    assert setups(("p", "a")) == {"": "", "p": "a"}


def test_given_tools_replace_the_rows_own_and_without_any_they_are_derived():
    row = Conversation(booking("Ashby", "T1"), [tool("old")])
    given = read_log([row], tools=TOOLS)
    assert (given.setups[""].tools, given.examples[0].request.tools) == (TOOLS, None)
    derived = read(row.turns)
    assert derived.derived_tools and len(derived.setups[""].tools) == 2


def test_search_reads_the_same_of_a_demonstration_as_of_its_request_and_a_correction_equals_its_row():
    turns = booking("Ashby", "T1")
    for example in read(turns).examples:
        query = example.as_query()
        assert (query.search_parts, query.input_text) == (example.search_parts, example.input_text)
        assert not (query.output or query.request.reply)
        end = example.request.length
        assert last_example(turns[: end + 1], "", [], mask=True) == example
        corrected = last_example([*turns[:end], said("assistant", "Ask Ida.")], "", [], mask=True)
        assert corrected.question_keys[0] == example.question_keys[0] == query.question_keys[0]


def test_groups_and_lines_are_stored_and_requests_only_when_asked_for(tmp_path):
    examples = read(booking("Ashby", "T1")).examples
    for requests in (False, True):
        write_examples(tmp_path / "t.parquet", examples, requests)
        stored = read_examples(tmp_path / "t.parquet")
        assert [(one, one.group, one.line) for one in stored] == [(one, one.group, 1) for one in examples]
        assert ("Ida" in stored[1].as_query().input) == requests


def real_log(path):
    with gzip.open(path) as file:
        rows = list(map(json.loads, file))
    return rows, read_log(Conversation(row["messages"], row.get("tools"), row.get("customer", "")) for row in rows)


def test_sgd_gives_every_turn_and_each_customer_its_tools(data_dir):
    rows, log = real_log(data_dir / "own/sgd/dev.jsonl.gz")
    assert (len(log.examples), sum(bool(read_calls(one.output)) for one in log.examples)) == (2441, 543)
    assert all(log.setups[row["customer"]] == (row["messages"][0]["content"], row["tools"]) for row in rows)


def test_no_example_of_tau_airline_holds_an_email_address_or_a_birth_date(data_dir):
    rows, log = real_log(data_dir / "own/tau-airline/log.jsonl.gz")
    details = set(re.findall(r'(?:email|dob)\\": ?\\"([^\\]+)', json.dumps(rows)))
    shown = "\n".join(f"{one.context} {one.input} {one.output}" for one in log.examples)
    assert (len(log.examples), len(details) > 100) == (2454, True)
    assert not [detail for detail in details if detail in shown]
