import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epr_assets.lm.answers import is_complete, read_answer

INDENTED = '{\n  "a": [\n    1\n  ]\n}'
REPLIES = [
    ("refund", "refund"),
    ("refund\n\nThe customer wants their money back.", "refund"),
    ("\n\nrefund\nbecause {\n}", "refund"),
    (INDENTED, INDENTED),
    (f"{INDENTED}\nThat is all.", INDENTED),
    (f"```json\n{INDENTED}\n```\nDone.", INDENTED),
    (f"Here it is:\n\n```\n{INDENTED}\n```", INDENTED),
    ('{"a": 1}\nbecause', '{"a": 1}'),
    ("[\n1,\n2]", "[\n1,\n2]"),
    ("[IN:GET_WEATHER ]\n[IN:OTHER ]", "[IN:GET_WEATHER ]"),
    ("[1] && echo done\nIt prints.", "[1] && echo done"),
    ('{\n  "cut": ', "{"),
    ("<think>\nhm\n</think>\n\nrefund", "refund"),
    ("hm, a refund?\nYes.</think>refund\n", "refund"),
    ("<think>\nstill going", ""),
    ("<|channel|>analysis<|message|>hm\n<|end|><|start|>assistant<|channel|>final<|message|>refund", "refund"),
]


@pytest.mark.parametrize(("reply", "answer"), REPLIES)
def test_the_answer_in_a_reply(reply, answer):
    assert read_answer(reply, "\n") == answer


def test_a_stop_string_that_cuts_nothing_leaves_text_around_json():
    assert read_answer(f"Result:\n{INDENTED}\nmore\n###\nnext", "\n###\n") == f"Result:\n{INDENTED}\nmore"


@pytest.mark.parametrize(("reply", "answer"), [pair for pair in REPLIES if not pair[0].startswith("hm")])
def test_stopping_as_soon_as_a_reply_is_complete_gives_the_same_answer(reply, answer):
    written = next((reply[:end] for end in range(len(reply)) if is_complete(reply[:end], "\n")), reply)
    assert read_answer(written, "\n") == answer


def test_a_label_is_complete_at_the_end_of_its_line():
    assert [is_complete(text, "\n") for text in ("refund", "refund\n", "[IN:A ]\n", "{\n")] == [
        False,
        True,
        True,
        False,
    ]


@given(st.recursive(st.none() | st.integers() | st.text("a{}\n`:"), lambda inner: st.lists(inner, max_size=3)))
def test_any_indented_json_is_read_whole(value):
    assert json.loads(read_answer(f"```json\n{json.dumps({'k': value}, indent=1)}\n```", "\n")) == {"k": value}
