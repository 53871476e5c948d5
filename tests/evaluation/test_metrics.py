import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epr_assets.evaluation.json_values import same_json
from epr_assets.evaluation.metrics import METRICS, find_metric, suited_metric

RING, NAP = '{"name": "ring", "arguments": {"at": 7}}', '{"name": "nap", "arguments": {}}'


@pytest.mark.parametrize(
    ("gold", "prediction", "same"),
    [
        ('{"a": 1, "b": "é"}', '{\n  "b":"\\u00e9",\n  "a":1.0\n}', True),
        ("[100]", "[1e2]", True),
        ("[1]", "[true]", False),
        ('{"a": 0}', '{"a": false}', False),
        ("[1]", '["1"]', False),
        ("[1, 2]", "[2, 1]", False),
        ("[]", "{}", False),
        ('{"a": null}', "{}", False),
        ("[12345678901234567890]", "[12345678901234567891.0]", False),
        ("[NaN]", "[ NaN ]", True),
        ('{"a": 1}', '```json\n{"a": 1}\n```', True),
        ('```\n{"a": 1}\n```', '```json{"a":1}```', True),
        ('{"a": 1}', '{"a": 1', False),
        ('{"a": 1}', "", False),
        ('{"a": "{}"}', '{"a": {}}', False),
        (RING, '{"arguments": "{\\"at\\": 7.0}", "name": "ring"}', True),
        (RING, f'[{{"id": "c", "type": "function", "function": {RING}}}]', True),
        (NAP, '{"name": "nap", "arguments": ""}', True),
        (RING, '{"name": "ring", "arguments": "{at"}', False),
        (f"[{RING}, {NAP}]", f"[{NAP}, {RING}]", True),
        (f"[{RING}, {NAP}]", f"[{NAP}, {RING}, {RING}]", False),
        (RING, NAP, False),
        (RING, '{"name": "ring", "arguments": {"at": 7, "tune": null}}', True),
        (RING, '{"name": "ring", "arguments": {"at": null}}', False),
        ('{"name": "a", "arguments": {"b": [{"c": null}]}}', '{"name": "a", "arguments": {"b": [{}]}}', True),
        ('{"name": "a", "arguments": {"b": [null]}}', '{"name": "a", "arguments": {"b": []}}', False),
        ("No alarm.", " No alarm.\n", True),
        ("No alarm.", '"No alarm."', False),
        ("007", "7", False),
        pytest.param("[1]", "[" * 100_000, False, id="deep"),
        ("[1]", "[1e99999999999999999999999]", False),
    ],
)
def test_values_count_and_spelling_does_not(gold, prediction, same):
    assert same_json(gold, prediction) is same_json(prediction, gold) is same


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | st.text("1é", max_size=1),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@given(VALUES, VALUES)
def test_it_agrees_with_comparing_sorted_json(one, other):
    assert same_json(json.dumps(one), json.dumps(one, indent=1, sort_keys=True, ensure_ascii=False))
    alike = json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
    assert same_json(json.dumps(one), json.dumps(other)) is alike


@pytest.mark.parametrize("metric", ["em", "f1", "json", "set"])
@pytest.mark.parametrize("fence", ["```sql\n{}\n```", "```\r\n{}\r\n```\n", "~~~~c++ \n{}\n~~~~", "```{}```"])
def test_a_fence_around_the_answer_does_not_count(metric, fence):
    judge, gold = METRICS[metric].judge, "SELECT id\nFROM cats;"
    assert judge("", gold, fence.format(gold)) == 1
    assert judge("", gold, fence.format("SELECT id\nFROM dogs;")) < 1


def test_the_benchmarks_keep_their_published_exact_match():
    judge = find_metric("em", Path(), benchmark=True).judge
    assert (judge("", "[IN:HI ]", " [IN:HI ]"), judge("", "[IN:HI ]", "```\n[IN:HI ]\n```")) == (True, False)


@pytest.mark.parametrize(
    ("gold", "prediction", "same"),
    [
        ('["red", "big"]', '["big", "red"]', True),
        ("red, very big", "very big;red\n", True),
        ('["red", "big"]', "big, red, red", True),
        ('["red", "big"]', '["red"]', False),
        ('["a, b"]', '["a", "b"]', False),
        ("very big", "big very", False),
        ('[{"a": 1}, 2]', '[2.0, {"a":1}]', True),
    ],
)
def test_the_order_of_a_set_does_not_count(gold, prediction, same):
    assert METRICS["set"].judge("", gold, prediction) is same


def test_calls_are_judged_by_value_and_text_by_not_being_a_call():
    rows = [
        (RING, '{"arguments": {"at": 7.0}, "name": "ring"}', True),
        (RING, NAP, False),
        (RING, "It will ring at 7.", False),
        (NAP, NAP, True),
        ("At what time?", "When?", True),
        ("At what time?", RING, False),
        ("At what time?", RING[:20], False),
        ("At what time?", f"<tool_call>{RING}</tool_call>", False),
        ("At what time?", " ", False),
    ]
    golds, predictions, verdicts = zip(*rows, strict=True)
    metric = METRICS["calls"]
    assert tuple(metric.judge("", *row[:2]) for row in rows) == verdicts
    assert metric.details(golds, predictions) == {"calls_right": 2 / 4, "false_calls": 3 / 5}
    assert metric.details([RING], [RING]) == {"calls_right": 1, "false_calls": None}


@pytest.mark.parametrize(
    ("outputs", "name"),
    [([RING, "Hi", "Bye"], "calls"), ([RING, NAP], "json"), (["[1]", "{}", "no"], "json"), (["1", "[1]", "a"], None)],
)
def test_the_default_metric_follows_the_outputs(outputs, name):
    assert (suited_metric(outputs) or [None])[0] == name
