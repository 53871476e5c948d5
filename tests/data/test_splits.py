import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from epr_assets import hashing
from epr_assets.data.splits import (
    cut_calibration,
    cut_dev,
    cut_holdout,
    grouped,
    sample_for_evaluation,
    sample_pool,
    unseen,
)
from epr_assets.runtime.example import Example, number_repeats, read_examples, write_examples

tables = st.lists(st.builds(Example, st.text("abc", min_size=1, max_size=4), st.sampled_from("xy")), min_size=2)
NO_DIGITS = str.maketrans("0123456789", "ghijklmnop")


def rows(start, stop):
    return [
        Example(f"input {number:x}".translate(NO_DIGITS), f"label {number // 100}") for number in range(start, stop)
    ]


@given(tables, st.booleans(), st.integers(0, 20))
def test_row_order_changes_nothing_and_no_input_is_on_both_sides(table, merge, size):
    pool, holdout, _ = cut_holdout(table, size, merge)
    other_pool, other_holdout, _ = cut_holdout(random.Random(0).sample(table, len(table)), size, merge)
    assert (set(pool), holdout) == (set(other_pool), other_holdout)
    assert not {example.input for example in pool} & {example.input for example in holdout}
    assert len({example.id for example in pool}) == len(pool)


def test_repeats_are_merged_or_numbered():
    table = [Example("a", "x")] * 3
    assert len(cut_holdout(table, 0, True)[0]) == 1
    assert [example.occurrence for example in number_repeats(table)] == [0, 1, 2]


def test_a_file_sorted_by_label_gives_dev_every_label_and_added_rows_move_nothing():
    train, dev = cut_dev(rows(0, 1000))
    assert len({example.output for example in dev}) == 10
    assert 70 < len(dev) < 130
    more_train, more_dev = cut_dev(rows(0, 1500))
    assert set(train) < set(more_train)
    assert set(dev) < set(more_dev)


@given(tables, st.integers(1, 20))
def test_a_smaller_pool_is_the_head_of_the_whole_one_in_any_row_order(table, size):
    table = number_repeats(table)
    assert sample_pool(table[::-1], size) == sample_pool(table, "all")[:size]


def test_a_frequent_input_has_its_share_of_the_pools_head_and_no_more():
    (first,) = sample_pool(rows(0, 900), 1)
    copies = [Example(first.input, "x", f"conversation {number}") for number in range(100)]
    head = sample_pool([*rows(0, 900), *copies], 100)
    assert 3 < sum(example.input == first.input for example in head) < 20


def test_any_text_survives_being_stored(tmp_path):
    examples = [Example("007", "NA", "a\r\nb"), Example("=1\t{x}", "null", occurrence=2), Example("你好", "")]
    write_examples(tmp_path / "pool.parquet", examples)
    assert read_examples(tmp_path / "pool.parquet") == examples


def test_copies_of_one_input_do_not_fill_the_evaluation_sample():
    (first,) = sample_for_evaluation(rows(0, 200), 1, merge_repeats=True)
    drawn = sample_for_evaluation([*rows(0, 200), *[first] * 150], 100, merge_repeats=True)
    assert len({example.input for example in drawn}) == 100


def test_one_input_with_many_contexts_is_sampled_context_by_context():
    table = [*rows(0, 200), *(Example("summarize", "x", f"text {number}") for number in range(200))]
    assert 30 < sum(example.input == "summarize" for example in sample_for_evaluation(table, 100, True)) < 70


@given(tables, st.integers(1, 20))
def test_a_table_with_few_copies_is_sampled_by_input_alone(table, size):
    def by_input(examples):
        return sorted(number_repeats(examples), key=lambda one: (hashing.number("evaluation", one.input), one.id))

    few = [example for example in table if sum(other.input == example.input for other in table) <= 3]
    assert sample_for_evaluation(few, size, True) == by_input(few)[:size]
    assert sample_for_evaluation(table, size, False) == by_input(table)[:size]


def sides(table):
    train, dev = cut_dev(table)
    train, calibration = cut_calibration(grouped(train), wanted=True)
    pool, _, held = cut_holdout(train, 200, merge_repeats=True)
    assert pool and held and calibration and dev
    return pool, held, calibration, dev


@pytest.mark.parametrize(
    "vary",
    [
        lambda text, n: [text, text.upper(), text.title(), text.capitalize()][n],
        lambda text, n: text + ["", "?", "!!", " ..."][n],
        lambda text, n: f"{text} (ticket {n})",
        lambda text, n: f"#{n}: {text}",
        lambda text, n: f"[INC-{4810 + n}] {text}",
    ],
    ids=["case", "punctuation", "ticket", "hash", "code"],
)
def test_near_copies_fall_on_one_side_of_every_split(vary):
    table = [Example(vary(row.input, n), row.input) for row in rows(0, 200) for n in range(4)]
    assert sum(len({row.output for row in side}) for side in sides(table)) == 200


def test_conversations_fall_on_one_side_even_where_all_of_them_share_a_turn():
    table = [
        Example(text, row.input, context=context, group=f"chat {row.input}")
        for row in rows(0, 200)
        for text, context in (("hi", ""), (row.input, "user: hi"), ("yes", f"user: {row.input}"))
    ]
    assert sum(len({row.output for row in side}) for side in sides(table)) == 200


def test_inputs_that_only_a_number_tells_apart_are_not_near_copies():
    train, dev = cut_dev([Example(f"is {number} prime?", "no") for number in range(1000, 1200)])
    assert 10 < len(dev) < 30 < len(train)


def test_added_near_copies_move_no_other_row():
    table = rows(0, 500)
    moved = set(cut_dev(table)[1]) ^ set(cut_dev([*table, Example(table[0].input.upper(), "x")])[1])
    assert {row.input.lower() for row in moved} <= {table[0].input}


def test_a_group_holds_no_text_of_another_row():
    first, second = grouped([Example("Call Bo, ticket 1234"), Example("call bo"), *rows(0, 20)])[:2]
    assert first.group == second.group != ""
    assert "bo" not in first.group.lower()


def test_one_input_does_not_fill_the_holdout():
    (first,) = cut_holdout(rows(0, 1000), 1, True)[1]
    table = [*rows(0, 1000), *(Example(first.input, f"answer {number}") for number in range(300))]
    pool, holdout, _ = cut_holdout(table, 50, True)
    assert (len(holdout), sum(row.input == first.input for row in holdout)) == (50, 3)
    assert first.input not in {row.input for row in pool}


def test_an_input_is_unseen_unless_training_has_a_near_copy_with_its_context():
    asked = [Example("INPUT H!"), Example("input h", context="another table"), Example("something new")]
    assert unseen(asked, rows(0, 50)) == asked[1:]
