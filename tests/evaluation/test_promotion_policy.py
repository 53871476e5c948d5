import numpy as np
import pytest

from benchmarks.gate import promoted_share
from epr_assets.evaluation.promotion import Contest, decide


def contest(n=200, champion="earned", margin=0.05, asked=None, wrong=None, **options):
    """Each contender is right on all examples but those in its entry of `wrong`."""

    def scores(contender, ids):
        if asked is not None:
            asked[contender] = max(asked.get(contender, 0), len(ids))
        return {key: float(int(key) not in (wrong or {}).get(contender, ())) for key in ids}

    return Contest(scores, {str(at): str(at) for at in range(n)}, margin, champion, **options)


@pytest.mark.parametrize(
    ("options", "winner"),
    [
        ({}, "challenger"),
        ({"wrong": {"challenger": range(1)}}, "challenger"),
        ({"wrong": {"challenger": range(1)}, "margin": 0}, "champion"),
        ({"wrong": {"challenger": range(1)}, "n": 15}, "champion"),
        ({"wrong": {"challenger": range(12)}}, "champion"),
        ({"wrong": {"challenger": range(12)}, "pool_changed": True}, "reindexed"),
        ({"wrong": {"challenger": range(12), "reindexed": range(12)}, "pool_changed": True}, "champion"),
        # The means are equal, but so many answers differ that a real loss is not ruled out.
        ({"wrong": {"challenger": range(40), "champion": range(40, 80), "bm25": range(80)}}, "champion"),
        ({"n": 0}, "champion"),
        ({"n": 0, "champion": None}, "challenger"),
        ({"n": 0, "champion": "provisional"}, "challenger"),
        ({"wrong": {"challenger": range(2)}, "n": 15, "champion": "provisional"}, "challenger"),
        ({"wrong": {"challenger": range(30)}, "champion": "provisional"}, "champion"),
        ({"wrong": {"challenger": range(52)}, "champion": None}, "bm25"),
        ({"wrong": {"challenger": range(3)}, "champion": None}, "challenger"),
        ({"wrong": {"challenger": range(90), "champion": range(52)}}, "bm25"),
        ({"wrong": {"challenger": range(52)}, "champion": "fallback"}, "champion"),
        ({"wrong": {"challenger": range(52)}, "champion": "fallback", "named": True}, "challenger"),
    ],
)
def test_the_winner(options, winner):
    assert decide(contest(**options)).winner == winner


def test_a_named_method_is_served_with_a_warning_that_has_the_figures():
    decision = decide(contest(champion=None, wrong={"challenger": range(52)}, named=True))
    assert decision.winner == "challenger"
    assert "clearly worse than bm25 on the holdout (-26.0 points" in decision.warning


@pytest.mark.parametrize(
    ("options", "answering"),
    [
        ({"champion": None, "challenger_is_bm25": True}, {}),
        ({"champion": None}, {"challenger": 200, "bm25": 200}),
        ({"champion": None, "wrong": {"bm25": range(0, 200, 10)}}, {"challenger": 50, "bm25": 50}),
        ({"champion": None, "wrong": {"bm25": [0]}}, {"challenger": 200, "bm25": 200}),
        ({"champion": None, "wrong": {"bm25": range(9)}, "n": 60}, {"challenger": 30, "bm25": 30}),
        ({"champion": None, "wrong": {"bm25": range(9)}, "n": 49}, {"challenger": 49, "bm25": 49}),
        ({"wrong": {"bm25": range(0, 200, 10)}}, {"challenger": 200, "champion": 200, "bm25": 50}),
        ({"pool_changed": True}, {"challenger": 200, "champion": 200, "bm25": 200}),
    ],
)
def test_only_contenders_that_matter_have_to_answer(options, answering):
    asked = {}
    decide(contest(asked=asked, **options))
    assert asked == answering


@pytest.mark.parametrize("n", [50, 200])
def test_in_simulation_the_first_look_hardly_ever_lets_a_clear_loser_to_bm25_through(n):
    rng, missed = np.random.default_rng(0), 0
    for _ in range(300):
        draws = rng.random(n)
        wrong = {"challenger": set(np.flatnonzero(draws < 0.15)), "bm25": set(np.flatnonzero(draws > 0.95))}
        held = contest(n, champion=None, wrong=wrong)
        missed += held.compare("challenger", "bm25").clearly_worse and decide(held).winner != "bm25"
    assert missed <= 2


def test_in_simulation_a_loss_of_the_margin_passes_one_time_in_ten_and_a_like_gain_nearly_always():
    assert promoted_share(200, -0.05, trials=500) == pytest.approx(0.1, abs=0.04)
    assert promoted_share(200, 0.05, trials=500) > 0.94
