import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epr_assets.data.conversations import Conversation, read_log
from epr_assets.runtime.chat import Turn
from epr_assets.runtime.masking import Details, pruned
from tests.chats import call_text, called, result, retriever_of, said


def masked(text, role="user"):
    return Details([Turn(role, text)]).masked([text])[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to Ann.Lee+x@mail.co.uk.", "Write to user1@example.com."),
        ("a@b.io, c@d.io or A@B.IO", "user1@example.com, user2@example.com or user1@example.com"),
        ("请发到ann@mail.cn谢谢", "请发到user1@example.com谢谢"),
        ('{"to": "Ann\\nann@mail.io"}', '{"to": "Ann\\nuser1@example.com"}'),
        ("I'm on (415) 867-5309.", "I'm on (555) 555-0101."),
        ("+44 20 7946 0958 or 020 7946 0958", "+55 55 5555 0101 or 555 5555 0101"),
        ("06 12 34 56 78", "55 55 55 01 01"),
        ("+4915123456789", "+5555555550101"),
        ("my phone is 4158675309", "my phone is 5555550101"),
        ("my phone is 867-5309", "my phone is 555-0101"),
        ("4111 1111 1111 1111, or 4111111111111111", "4000 0000 0000 0001, or 4000000000000001"),
        ("Amex 3782-822463-10005", "Amex 4000-000000-00001"),
        ("4111 1111 1111 1111 12/27", "4000 0000 0000 0001 12/27"),
        ("call 415-867-5309 415-867-5310", "call 555-555-0101 555-555-0102"),
        ('{"dob": "1992-09-13", "date": "2024-05-23"}', '{"dob": "1900-01-01", "date": "2024-05-23"}'),
        ("Born September 13th, 1992 (13.09.1992)", "Born January 1, 1900 (01.01.1900)"),
        ("Her date of birth is 3 May 2023.", "Her date of birth is 1 January 1900."),
        ("DOB 9/13/92", "DOB 01/01/01"),
    ],
)
def test_a_detail_becomes_a_stand_in_of_its_form(text, expected):
    assert masked(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Fly on 2024-05-23 at 14:00:00, or 2024-05-24T06:33:04, and call me",
        "What happened on July 4, 1776 and on 20 July 1969?",
        "order 1234567890 costs 1,234,567.89",
        "What is my order number 123456789 doing?",
        "call gift_card_8887175 on 192.168.100.200 about 37.7749295 in 2019-2020",
        "call the numbers 10 20 30 40 50",
        "ssh me@localhost",
    ],
)
def test_other_numbers_and_dates_stay(text):
    assert masked(text) == text


def test_what_only_the_assistant_says_stays():
    assert masked("Call 800-867-5309 or help@shop.com.", "assistant") == "Call 800-867-5309 or help@shop.com."


@given(st.text("0123456789 -./+()@ab\\n٣", max_size=40))
def test_any_text_can_be_masked_and_json_stays_json(text):
    assert json.loads(masked(json.dumps({"phone or dob": text}, ensure_ascii=False))).keys() == {"phone or dob"}


RECORD = {"name": "Ann Lee", "city": "Ashby", "has_music": False, "trips": [{"id": "K7", "fare": 1936}, {"id": "M2"}]}


@pytest.mark.parametrize(
    ("text", "output", "kept"),
    [
        (json.dumps(RECORD), "Trip K7 costs $1,936.", '{"trips": [{"id": "K7", "fare": 1936}]}'),
        (json.dumps(RECORD), "No music in Ashby.", '{"city": "Ashby", "has_music": false}'),
        (json.dumps(RECORD), "What is your name?", "{...}"),
        ("name: Ann Lee\ncity: Ashby", "You are in Ashby.", "city: Ashby\n{...}"),
        (str(RECORD), "You are in Ashby.", "'city': 'Ashby'\n{...}"),
        ('{"city": "Ashby \\ud83d"}', "Ashby.", '{"city": "Ashby ?"}'),
        ("Error: no such trip", "Sorry.", "Error: no such trip"),
        ("[]", "Sorry.", "[]"),
    ],
)
def test_a_result_keeps_the_fields_that_the_output_draws_on(text, output, kept):
    assert pruned(text, output) == kept


CHAT = [
    said("user", "Change my trip."),
    said("assistant", "What is your date of birth?"),
    said("user", "April 5, 1990"),
    called("find", dob="1990-04-05"),
    result({"email": "ann@mail.io", "street": "1 Mill Lane"}),
    said("assistant", "I wrote to ann@mail.io."),
]


def test_an_example_is_masked_alike_throughout_and_evaluated_unmasked():
    log = read_log([Conversation(CHAT)])
    _, call, reply = log.examples
    assert (call.input, call.output) == ("January 1, 1900", call_text("find", dob="1900-01-01"))
    assert (reply.input, reply.output) == ('{"email": "user2@example.com"}', "I wrote to user2@example.com.")
    assert (call.as_query().input, call.with_gold().output) == ("April 5, 1990", call_text("find", dob="1990-04-05"))
    assert log.masked == {"email": 1, "date": 1}
    assert read_log([Conversation(CHAT)], mask=False).examples[2].input == CHAT[4]["content"]


def test_a_detail_is_masked_in_a_window_that_no_longer_holds_its_source():
    turns = [*CHAT, said("user", "Where to?"), said("assistant", "To ann@mail.io.")]
    examples = read_log([Conversation(turns[:6]), Conversation(turns[5:])]).examples
    assert examples[-1].output == "To user1@example.com."


def test_an_added_example_is_masked_like_a_row_and_a_saved_retriever_holds_no_detail(tmp_path):
    retriever, *_ = retriever_of([Conversation(CHAT)])
    retriever.add("I am bob@mail.io", "Hello bob@mail.io")
    retriever.add('{"email": "bob@mail.io", "street": "2 Mill Lane"}', "Sent to bob@mail.io", context=CHAT[:4])
    assert retriever.select("I am", 1)[0].output == "Hello user1@example.com"
    assert retriever.remove("I am bob@mail.io") == 1
    retriever.save(tmp_path)
    stored = "".join(path.read_text() for path in tmp_path.glob("[pr]*.json"))
    assert "Sent to" in stored and not any(detail in stored for detail in ("mail.io", "Mill Lane", "April 5"))
