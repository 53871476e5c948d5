import math
import random

import numpy as np
import pytest

from epr_assets.data.demo import generate
from epr_assets.data.outputs import find_keywords, pattern
from epr_assets.runtime.example import Example
from epr_assets.runtime.words import split_words
from epr_assets.training import surrogate
from epr_assets.training.labels import CandidateSet
from epr_assets.training.surrogate import Overlaps, Surrogate, merit, with_sample

POOL = generate("train", 80)
WEIGHTS = {"input words": (0.5, 0.0), "output words": (2.0, 0.25)}


def plain_score(query, candidate):
    score = 0.0
    for view, (gain, cost) in WEIGHTS.items():
        words = [set(split_words(e.input.lower() if view == "input words" else e.output)) for e in POOL]
        for word in words[candidate]:
            weight = 1 + math.log((1 + len(POOL)) / (1 + sum(word in other for other in words)))
            score += weight * (gain if word in words[query] else -cost)
    return score


def test_scores_equal_a_plain_sum_over_words():
    expected = [[plain_score(query, at) for at in range(20)] for query in (3, 40)]
    np.testing.assert_allclose(Surrogate(Overlaps(POOL), WEIGHTS).among(range(20))([3, 40]), expected, atol=1e-9)


def test_fitting_finds_the_weights_behind_scores_whatever_each_querys_level():
    rng, overlaps = random.Random(0), Overlaps(POOL)
    sets = []
    for query, row in enumerate(Surrogate(overlaps, WEIGHTS).among(range(80))(range(60))):
        candidates = rng.sample(range(len(POOL)), rng.randint(2, 9))
        sets.append(CandidateSet(query, candidates, (row[candidates] - 100 * rng.random()).tolist()))
    for view, found in overlaps.fit(sets).items():
        assert found == pytest.approx(WEIGHTS.get(view, (0, 0)), abs=1e-6)


def test_examples_without_words_or_spaces_are_scored():
    pool = [Example("?", " "), Example("今天天气", "天气"), Example("明天天气", "天气"), Example("a", "b")]
    overlaps = Overlaps(pool)
    scores = Surrogate(overlaps, dict.fromkeys(overlaps.terms, (1, 1))).among(range(4))([0, 1])
    assert np.isfinite(scores).all()
    assert np.argsort(-scores[1])[:2].tolist() == [1, 2]


def test_halving_a_loss_gains_the_same_merit_at_any_size_and_a_certain_output_has_a_finite_one():
    assert merit(-1) - merit(-2) == pytest.approx(merit(-40) - merit(-80)) == pytest.approx(15 * math.log(2))
    assert merit(-1) < merit(0) == merit(1e-9) < math.inf


def test_a_word_of_the_outputs_own_language_stays_in_the_pattern_of_an_input_that_happens_to_have_it():
    pool = [Example(f"book {name} today", f"Event({name}, today)") for name in ("yoga", "golf", "tea", "gym", "lunch")]
    pool.append(unlucky := Example("book the event chess today", "Event(chess, today)"))
    keywords = find_keywords(pool)
    assert keywords == {"Event", "(", ",", ")"}
    assert pattern(unlucky.input, unlucky.output)[0] is None
    assert pattern(unlucky.input, unlucky.output, keywords) == ("Event", "(", None, ",", None, ")")
    assert Overlaps(pool).terms["whole pattern"].shape == (6, 1)


def test_sets_name_the_same_examples_in_a_sample_as_in_the_whole_pool(monkeypatch):
    monkeypatch.setattr(surrogate, "_SAMPLE", 4)
    sampled, sets = with_sample(POOL, [CandidateSet(1, [70, 2], [-1, -2]), CandidateSet(79, [40, 70], [-3, -4])])
    assert sampled == [POOL[at] for at in (0, 1, 2, 20, 40, 60, 70, 79)]
    assert sets == [CandidateSet(1, [6, 2], [-1, -2]), CandidateSet(7, [4, 6], [-3, -4])]
