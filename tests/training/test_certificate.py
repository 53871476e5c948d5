import numpy as np
import pytest

from epr_assets.runtime.bm25 import LexicalSearcher
from epr_assets.runtime.example import Example
from epr_assets.training.certificate import calibrate, certify


def flawless(count, max_error):
    return certify([(at / count, True) for at in range(count)], max_error, count)


@pytest.mark.parametrize(("max_error", "needed"), [(0.01, 299), (0.02, 149), (0.05, 59)])
def test_too_few_rows_certify_nothing_and_the_message_says_how_many_are_needed(max_error, needed):
    assert flawless(needed, max_error).certificate.threshold is not None
    assert flawless(needed - 1, max_error).certificate.threshold is None
    assert f"at least {needed} " in str(flawless(needed - 1, max_error))


def test_the_least_confident_votes_go_to_the_lm_even_if_all_were_right():
    assert 900 < flawless(1000, 0.02).answered < 980


@pytest.mark.parametrize("rows", [200, 1500])
@pytest.mark.parametrize(("base", "slope"), [(0.021, 0), (0.0, 0.08), (0.015, 0.02)])
def test_the_bound_is_broken_in_at_most_one_trial_of_twenty(rows, base, slope):
    """Confidence c is uniform, and a vote is wrong with a chance of base + slope (1 - c). So the truth is known."""
    rng, broken = np.random.default_rng(0), []
    for _ in range(600):
        confidence = rng.random(rows)
        right = rng.random(rows) >= base + slope * (1 - confidence)
        threshold = certify(list(zip(confidence, right, strict=True)), 0.02, rows).certificate.threshold
        broken.append(threshold is not None and base + slope * (1 - threshold) / 2 > 0.02)
    assert np.mean(broken) <= 0.05


def test_the_threshold_stops_near_where_the_errors_begin():
    # The lowest fifth is always wrong. Of 1,000 rows, at most 9 errors can join the 800 right ones.
    found = certify([(at / 1000, at >= 200) for at in range(1000)], 0.02, 1000)
    assert 795 <= found.answered <= 809
    assert "too many" in str(certify([(at, at % 2 == 0) for at in range(1000)], 0.02, 1000))


def test_the_rows_of_one_conversation_count_once():
    pool = [Example("hello you", "hi"), Example("hello all", "hi"), Example("bye", "x")]
    searcher = LexicalSearcher(pool, True, True)

    def held_out(groups):
        return [Example(f"hello {at}", "hi", group=f"chat {at % groups}") for at in range(100)]

    assert calibrate(searcher, held_out(100), 0.05).certificate.threshold is not None
    assert calibrate(searcher, held_out(10), 0.05).rows == 10
