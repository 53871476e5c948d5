import random

from hypothesis import given
from hypothesis import strategies as st

from epr_assets.data.splits import cut_dev, cut_pool, sample, sample_for_evaluation
from epr_assets.runtime.example import Example, number_repeats, read_examples, write_examples

tables = st.lists(st.builds(Example, st.text("abc", min_size=1, max_size=4), st.sampled_from("xy")), min_size=2)


def rows(start, stop):
    return [Example(f"input {number}", f"label {number // 100}") for number in range(start, stop)]


@given(tables, st.booleans(), st.integers(0, 20))
def test_row_order_changes_nothing_and_no_input_is_on_both_sides(table, merge, size):
    pool, holdout = cut_pool(table, "all", size, merge)
    assert (pool, holdout) == cut_pool(random.Random(0).sample(table, len(table)), "all", size, merge)
    assert not {example.input for example in pool} & {example.input for example in holdout}
    assert len({example.id for example in pool}) == len(pool)


def test_repeats_are_merged_or_numbered():
    table = [Example("a", "x")] * 3
    assert len(cut_pool(table, "all", 0, True)[0]) == 1
    assert [example.occurrence for example in number_repeats(table)] == [0, 1, 2]


def test_a_file_sorted_by_label_gives_dev_every_label_and_added_rows_move_nothing():
    train, dev = cut_dev(rows(0, 1000))
    assert len({example.output for example in dev}) == 10
    assert 70 < len(dev) < 130
    more_train, more_dev = cut_dev(rows(0, 1500))
    assert set(train) < set(more_train)
    assert set(dev) < set(more_dev)


def test_a_larger_sample_starts_with_the_smaller_one():
    assert sample(rows(0, 100), 30, "evaluation")[:10] == sample(rows(0, 100), 10, "evaluation")


def test_any_text_survives_being_stored(tmp_path):
    examples = [Example("007", "NA", "a\r\nb"), Example("=1\t{x}", "null", occurrence=2), Example("你好", "")]
    write_examples(tmp_path / "pool.parquet", examples)
    assert read_examples(tmp_path / "pool.parquet") == examples


def test_copies_of_one_input_do_not_fill_the_evaluation_sample():
    (first,) = sample(rows(0, 200), 1, "evaluation")
    drawn = sample_for_evaluation([*rows(0, 200), *[first] * 150], 100, merge_repeats=True)
    assert len({example.input for example in drawn}) == 100


def test_one_input_with_many_contexts_is_sampled_context_by_context():
    table = [*rows(0, 200), *(Example("summarize", "x", f"text {number}") for number in range(200))]
    assert 30 < sum(example.input == "summarize" for example in sample_for_evaluation(table, 100, True)) < 70


@given(tables, st.integers(1, 20))
def test_a_table_with_few_copies_is_sampled_by_input_alone(table, size):
    few = [example for example in table if sum(other.input == example.input for other in table) <= 3]
    assert sample_for_evaluation(few, size, True) == sample(number_repeats(few), size, "evaluation")
    assert sample_for_evaluation(table, size, False) == sample(number_repeats(table), size, "evaluation")
