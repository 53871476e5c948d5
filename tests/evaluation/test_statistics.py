import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.stats import binomtest

from epr_assets import EprError
from epr_assets.evaluation.analyses import cause_of_miss, copied_from
from epr_assets.evaluation.metrics import METRICS, find_metric
from epr_assets.evaluation.statistics import compare, interval, mean_difference


@pytest.mark.parametrize(("right", "n"), [(0, 10), (1, 1), (37, 200), (200, 200)])
def test_the_interval_is_wilsons(right, n):
    assert interval([1] * right + [0] * (n - right)) == pytest.approx(
        tuple(binomtest(right, n).proportion_ci(method="wilson"))
    )


def test_right_or_wrong_is_compared_by_mcnemars_test_on_the_shared_examples():
    ours, theirs = dict(enumerate([1] * 9 + [0] + [1] * 10 + [0])), dict(enumerate([0] * 9 + [1] + [1] * 10))
    found = compare(ours, theirs)
    assert (found.difference, found.p, found.n) == (pytest.approx(0.4), pytest.approx(2 * 11 / 1024), 20)
    assert found.verdict.startswith("better")
    assert compare(theirs, ours).verdict.startswith("worse")
    assert compare(ours, ours).verdict.startswith("no clear difference (+0.0 points, -8.5 to +8.5, p = 1.000)")


def test_the_difference_has_the_interval_of_agresti_and_min():
    # With half an example added to each cell, 30 gains and 10 losses in 100 are 30.5 and 10.5 in 102.
    found = compare(dict(enumerate([1] * 30 + [0] * 70)), dict(enumerate([0] * 90 + [1] * 10)))
    half = 1.96 * (41 - 20**2 / 102) ** 0.5 / 102
    assert (found.low, found.high) == pytest.approx((20 / 102 - half, 20 / 102 + half), abs=1e-4)


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=60))
@example([(0, 0.2)] * 8)
def test_the_verdict_and_the_interval_agree_about_zero(pairs):
    found = compare(*(dict(enumerate(map(float, side))) for side in zip(*pairs, strict=True)))
    assert found.low <= found.difference <= found.high
    assert found.low <= 0 <= found.high if found.p >= 0.05 else not found.low < 0 < found.high


def test_copies_of_an_input_count_as_one():
    assert interval([1] * 100, ["same"] * 100) == interval([1])
    copies = compare(dict.fromkeys(range(100), 1), dict.fromkeys(range(100), 0), dict.fromkeys(range(100), "same"))
    assert (copies.p, copies.low < 0) == (1, True)


def test_partial_credit_is_compared_by_flipping_signs():
    # Of the 16 ways to sign four gains, two reach their sum.
    assert compare(dict(enumerate([0.1, 0.2, 0.3, 0.4])), dict.fromkeys(range(4), 0)).p == pytest.approx(
        2 / 16, abs=0.01
    )


def test_f1_counts_words():
    assert METRICS["f1"].judge("", "a b b c", "B a") == pytest.approx(2 * (1 * 0.5) / 1.5)


@pytest.mark.parametrize(("body", "message"), [("return 2", "0 to 1"), ("return 1 / 0", "ZeroDivisionError")])
def test_a_faulty_metric_of_ones_own_is_named(tmp_path, body, message):
    (tmp_path / "mine.py").write_text(f"def judge(input, gold, prediction):\n    {body}\n")
    with pytest.raises(EprError, match=message):
        find_metric("mine.py:judge", tmp_path).judge("a", "b", "c")


def test_a_copy_is_exact_or_the_same_but_for_the_inputs_words():
    inputs = ["hello", "weather in New York", "weather for Rome"]
    outputs = ["[IN:HI ]", "[IN:GET_WEATHER [SL:LOCATION New York ] ]", "[IN:GET_WEATHER [SL:LOCATION Rome ] ]"]
    assert copied_from("rain at Rome", outputs[2], inputs, outputs, abstract=False) == 2
    assert copied_from("rain at Rome", outputs[2], inputs, outputs, abstract=True) == 1
    assert copied_from("rain at Oslo", "[IN:GET_WEATHER [SL:LOCATION Oslo ] ]", inputs, outputs, abstract=False) is None
    assert copied_from("rain at Oslo", "[IN:GET_NEWS [SL:LOCATION Oslo ] ]", inputs, outputs, abstract=True) is None


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"score": 1, "fault": "cut_off"}, ""),
        ({"fault": "cut_off"}, "cut_off"),
        ({}, "not_followed"),
        ({"gold": "news(Oslo)"}, "not_shown"),
        ({"gold": "news(Oslo)", "pattern_in_pool": False}, "new_pattern"),
    ],
)
def test_a_miss_gets_the_first_cause_that_fits(changed, cause):
    verdict = {"input": "rain in Oslo", "gold": "weather(Oslo)", "score": 0, "fault": "", "pattern_in_pool": True}
    hits = {"hit_inputs": ["hello", "sun in Rome"], "hit_outputs": ["greet()", "weather(Rome)"]}
    assert cause_of_miss(verdict | hits | changed, looks_up=False) == cause


def test_under_calls_a_pattern_is_a_tool_with_its_arguments_names_and_text_is_missed_by_a_false_call():
    def cause(gold):
        verdict = {"input": "yes", "gold": gold, "score": 0, "fault": "", "pattern_in_pool": True, "hit_inputs": ["ok"]}
        return cause_of_miss(verdict | {"hit_outputs": ['{"name": "ring", "arguments": {"at": 7}}']}, False, True)

    golds = ['{"name": "ring", "arguments": {"at": 9}}', '{"name": "ring", "arguments": {"in": 7}}', "When?"]
    assert list(map(cause, golds)) == ["not_followed", "not_shown", "false_call"]


@pytest.mark.parametrize(("metric", "verdicts"), [("em", [True, False, False]), ("lf_em", [True, True, False])])
def test_a_file_is_scored_row_by_row(workspace, metric, verdicts):
    gold = "return flights ;return #1 from denver ;return #2 to boston"
    predictions = ["Flights; #1 from denver; #2 to boston", "flights; #1 to boston; #2 from denver", "#2; #1"]
    rows = [{"question": "flights from denver to boston", "gold": gold, "prediction": text} for text in predictions]
    (workspace.folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = workspace.json("evaluate", "rows.jsonl", "--metric", metric)
    assert found == {"metric": metric, "value": pytest.approx(sum(verdicts) / 3), "n": 3, "verdicts": verdicts}


def test_the_mean_difference_equals_a_value_worked_out_on_paper():
    # Differences of (1, 0, 0, 0) and (1, -1): means 1/4 and 0, variances of the means 3/64 and 1/2.
    first = compare({"a": 1, "b": 0, "c": 0, "d": 1}, {"a": 0, "b": 0, "c": 0, "d": 1})
    second = compare({"a": 1, "b": 0}, {"a": 0, "b": 1})
    assert mean_difference([first, second]) == pytest.approx((0.125, 0.125 - 0.7247, 0.125 + 0.7247), abs=1e-4)


def test_a_file_that_repeats_one_question_gets_the_interval_of_one_answer(workspace):
    workspace.write_table("rows.csv", [("same", "a", "a")] * 50, ("question", "gold", "prediction"))
    assert "20.7% to 100.0%" in workspace.epr("evaluate", "rows.csv", "--metric", "em").stdout
