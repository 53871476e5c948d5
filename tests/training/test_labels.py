import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epr_assets.data.outputs import output_overlap
from epr_assets.runtime.example import Example, number_repeats
from epr_assets.training.labels import CandidateSet, Label, choose_queries, find_candidates, make_labels


def candidates(pool, count, cap):
    rows = (np.array([float(example.output == other.output) for other in pool]) for example in pool)
    return find_candidates(pool, len(pool), range(len(pool)), rows, count, cap)


def test_an_example_is_excluded_by_identity_even_among_its_copies():
    for found in candidates(number_repeats([Example("same", "same")] * 6), 10, None):
        assert sorted([found.query, *found.candidates]) == [0, 1, 2, 3, 4, 5]


@given(st.lists(st.sampled_from("xyz"), min_size=3, max_size=25), st.integers(2, 8), st.integers(1, 3))
def test_the_querys_own_output_is_capped_and_never_a_negative(outputs, count, cap):
    pool = [Example(str(n), output) for n, output in enumerate(outputs)]
    sets = candidates(pool, count, cap)
    for found, larger in zip(sets, candidates(pool, 2 * count, cap), strict=True):
        same = sum(outputs[at] == outputs[found.query] for at in found.candidates)
        assert same == min(cap, count, outputs.count(outputs[found.query]) - 1)
        assert larger.candidates[:count] == found.candidates
    for label in make_labels(sets, pool, 3, spare_same_output=True):
        assert not {*label.positives} & {*label.negatives}
        assert outputs[label.query] not in [outputs[at] for at in label.negatives]


def test_the_best_are_positives_and_the_worst_negatives_and_k_shrinks():
    pool = [Example(str(n), str(n)) for n in range(6)]
    scored = [CandidateSet(0, [1, 2, 3, 4, 5], [-3, -1, -5, -2, -4]), CandidateSet(1, [2], [-1])]
    assert make_labels(scored, pool, 5, spare_same_output=False) == [Label(0, [2, 4], [3, 5])]


def test_a_tenth_as_many_queries_come_from_the_holdout():
    assert choose_queries(pool=100, holdout=10, wanted=20) == [*range(20), 100, 101]


def test_overlap_is_f1_without_stop_words():
    assert output_overlap("the red cube ;", "a red ball of wool") == pytest.approx(
        2 * (1 / 2 * 1 / 3) / (1 / 2 + 1 / 3)
    )
