import json
from dataclasses import replace

import pytest

from epr_assets.runtime.example import Example
from epr_assets.runtime.vote import Certificate, certified_answer, count_votes

ANY = Certificate(0.02, threshold=0.0)


def hits(*rows):
    """Each row is an input, an output and perhaps a score."""
    return [Example(text, output, score=score[0] if score else 0.9) for text, output, *score in rows]


def call(name, **arguments):
    return json.dumps({"name": name, "arguments": arguments})


def answer(text, *rows, **options):
    return certified_answer(Example(text), hits(*rows), ANY, **options)


def test_near_hits_outweigh_more_that_are_far_and_a_majority_wins_among_equals():
    near, far = [("a", "x", 0.9), ("b", "x", 0.9)], [(text, "y", 0.7) for text in "cdefg"]
    assert count_votes(Example("q"), hits(*near, *far)).output == "x"
    assert count_votes(Example("q"), hits(*near, *((text, "y", 0.9) for text in "cde"))).output == "y"


def test_confidence_is_the_mean_of_the_winners_share_of_the_score_and_its_lead_over_any_rival():
    split = hits(("a", "x", 0.8), ("b", "x", 0.8), ("c", "x", 0.8), ("d", "y", 0.8))
    assert count_votes(Example("q"), split).confidence == pytest.approx((0.75 * 0.8 + 0) / 2)
    unanimous = hits(*[(str(at), "x", 0.8) for at in range(50)], ("far", "y", 0.5))
    assert count_votes(Example("q"), unanimous).confidence == pytest.approx((0.8 + 0.3) / 2)
    assert count_votes(Example("q"), hits(("a", "x", 0.0), ("b", "x", -0.1))) is None


@pytest.mark.parametrize(("threshold", "expected"), [(0.44, "x"), (0.46, None), (None, None)])
def test_only_a_vote_at_the_certified_threshold_answers(threshold, expected):
    agreeing = hits(("a", "x"), ("b", "x"))
    assert certified_answer(Example("q"), agreeing, Certificate(0.02, threshold)) == expected
    assert certified_answer(Example("q"), agreeing, None) is None
    assert certified_answer(Example("q"), agreeing, Certificate(0.02, threshold, min_score=0.91)) is None


@pytest.mark.parametrize(
    ("output", "inputs", "own", "foreign"),
    [
        (call("weather", city="Oslo"), ["rain in Oslo?", "rain in the capital?"], "snow in oslo?", "rain in Bern?"),
        (call("alarm", at=["18:30"]), ["wake me at half six", "alarm, half six"], "wake me at 18:30", "wake me up"),
        ("heat.down(shed)", ["cool the shed", "shed is hot"], "cool my shed", "cool the attic"),
        ("Order 4417 has left.", ["where is 4417", "my order?", "is it sent?"], "4417, order?", "where is my order"),
    ],
)
def test_an_output_that_holds_words_of_other_inputs_is_left_to_the_lm(output, inputs, own, foreign):
    rows = [(text, output) for text in inputs]
    assert (answer(own, *rows), answer(foreign, *rows)) == (output, None)


def test_a_label_that_only_some_of_its_inputs_mention_is_no_copy():
    assert answer("how much do I have", ("my balance", "balance"), ("am I broke", "balance")) == "balance"


def test_an_output_of_one_input_alone_answers_that_input_and_no_other():
    row = ("my address?", "You live in Ashby.")
    assert (answer("my address?", row), answer("her address?", row, row)) == (row[1], None)


@pytest.mark.parametrize("stand_in", ["user1@example.com", "555-555-0101", "1900-01-01", "4000 0000 0000 0001"])
def test_a_masked_detail_is_never_sent_as_an_answer(stand_in):
    row = (f"I am {stand_in}", f"Noted: {stand_in}")
    assert answer(row[0], row) is None
    assert answer(row[0], correction=Example(*row)) is None


def test_a_tool_that_is_not_offered_is_not_called():
    rows = [("lights off", call("dark")), ("no light", call("dark"))]
    assert [answer("dark", *rows, offered=names) for names in (["dark"], ["bright"], [])] == [call("dark"), None, None]


def test_a_row_with_the_querys_own_input_decides_and_a_contradicting_top_hit_stops_the_vote():
    crowd = [(text, "old", 0.95) for text in "abcdefghi"]
    assert answer("q", ("q", "new", 1.0), *crowd) == "new"
    assert answer("q", *crowd, correction=Example("q", "new")) == "new"
    assert answer("like q", ("q", "new", 0.96), *crowd) is None
    assert answer("q", ("q", "new", 1.0), ("q", "old", 1.0), *crowd) is None


def test_a_scopes_own_row_beats_the_shared_one_for_the_same_input():
    shared, own = hits(("q", "shared"), ("q", "own"))
    assert certified_answer(Example("q", scope="a"), [shared, replace(own, scope="a")], ANY) == "own"
