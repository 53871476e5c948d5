import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epr_assets.evaluation.json_values import same_json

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
