import pytest

from epr_assets.evaluation.qdmr.lf_em import lf_em, operations


@pytest.mark.parametrize(
    ("step", "operator", "properties", "words"),
    [
        ("#1 near #2", "FILTER", set(), {"cats", "near"}),
        ("total number of #1", "AGGREGATE", {"count"}, set()),
        ("average of #1 for each #2", "GROUP", {"avg"}, set()),
        ("#1 where #2 is the lowest", "SUPERLATIVE", {"min"}, set()),
        ("#1 where #2 is at least 5", "COMPARATIVE", {"more"}, {"5"}),
        ("#1 where #2 is higher than two", "COMPARATIVE", {"more_than_2"}, set()),
        ("#1, #2", "UNION", set(), set()),
        ("owners of both #1 and #2", "INTERSECTION", set(), {"owners"}),
        ("#1 besides #2", "DISCARD", set(), set()),
        ("#1 sorted by age", "SORT", set(), {"age"}),
        ("if both #1 and #2 are false", "BOOLEAN", {"logical_and", "false"}, set()),
        ("is there any #1 near #2", "BOOLEAN", {"if_exist"}, {"near"}),
        ("the difference of 100 and #1", "ARITHMETIC", {"difference"}, {"100"}),
        ("which is true of #1, #2", "COMPARISON", {"true"}, set()),
    ],
)
def test_a_step_is_read_as_an_operation(step: str, operator: str, properties: set[str], words: set[str]) -> None:
    read = operations(f"cats; dogs; {step}")[3]
    assert (read.operator.name, read.properties, read.words) == (operator, properties, words)


@pytest.mark.parametrize(
    ("gold", "prediction"),
    [
        ("flights; #1 from denver; #2 to boston; number of #3", "boston flights from denver; count of #1"),
        ("cats; dogs; #1, #2", "dogs; cats; #1 or #2"),
        ("cats; number of #1", "number of #2; cats; cats"),
        ("cats; size of #1; #1 where #2 is largest", "cats; size of #1; #1 where #2 is the highest"),
        ("hills; height of #1", "elevation of hills"),
    ],
)
def test_rewordings_match(gold: str, prediction: str) -> None:
    assert lf_em("", gold, prediction)


@pytest.mark.parametrize(
    ("gold", "prediction"),
    [
        ("ages; highest of #1", "ages; lowest of #1"),
        ("cats; dogs; difference of #1 and #2", "cats; dogs; difference of #2 and #1"),
        ("cats; number of #1", "cats; number of #1; dogs"),
        ("cats; #1 that are black", "cats; #1 that are white"),
    ],
)
def test_changes_of_meaning_do_not_match(gold: str, prediction: str) -> None:
    assert not lf_em("", gold, prediction)


@pytest.mark.parametrize(
    ("asked", "other"),
    [("color", "colors"), ("people", "person"), ("class", "classes"), ("wrote", "write"), ("oldest", "old")],
)
def test_forms_of_a_word_match_only_if_the_question_uses_it(asked: str, other: str) -> None:
    assert lf_em(f"What {asked}?", asked, other)
    assert not lf_em("What else?", asked, other)


@pytest.mark.parametrize("step", ["#1's owner", "which of #1, #2", "distance from #1 to #2", "size of #3"])
def test_a_decomposition_with_an_unreadable_step_does_not_match_itself(step: str) -> None:
    assert not lf_em("", f"cats; dogs; {step}", f"cats; dogs; {step}")


def test_a_reference_to_step_13_is_as_good_as_any() -> None:
    text = "cats;" * 13 + "number of #13"
    assert lf_em("", text, text)
