import numpy as np
import pytest

from benchmarks.gate import outcomes
from epr_assets.pipeline.promotion import Contest, decide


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
        ({"wrong": {"challenger": range(1)}, "margin": 0}, "reindexed"),
        ({"wrong": {"challenger": range(1)}, "n": 15}, "reindexed"),
        ({"wrong": {"challenger": range(12)}}, "reindexed"),
        # The means are equal, but so many answers differ that a real loss is not ruled out.
        ({"wrong": {"challenger": range(40), "reindexed": range(40, 80), "bm25": range(80)}}, "reindexed"),
        ({"wrong": dict.fromkeys(["challenger", "reindexed", "bm25"], range(6)), "rows_added": True}, "challenger"),
        ({"wrong": dict.fromkeys(["challenger", "reindexed", "bm25"], range(30)), "rows_added": True}, "champion"),
        ({"wrong": {"reindexed": range(30)}, "rows_added": True}, "challenger"),
        (
            {"wrong": dict.fromkeys(["challenger", "reindexed", "bm25"], range(200)), "rows_added": True, "margin": 1},
            "challenger",
        ),
        ({"n": 0}, "challenger"),
        ({"wrong": {"challenger": range(2)}, "n": 15, "champion": "provisional"}, "challenger"),
        ({"wrong": {"challenger": range(30)}, "champion": "provisional"}, "reindexed"),
        ({"wrong": {"challenger": range(52)}, "champion": None}, "bm25"),
        ({"wrong": {"challenger": range(3)}, "champion": None}, "challenger"),
        ({"wrong": {"challenger": range(90), "reindexed": range(52)}}, "bm25"),
        ({"wrong": {"challenger": range(52)}, "champion": "fallback"}, "reindexed"),
        ({"wrong": {"challenger": range(52)}, "champion": "fallback", "method_is_set": True}, "challenger"),
    ],
)
def test_the_winner(options, winner):
    assert decide(contest(**options)).winner == winner


def test_a_tie_on_a_small_holdout_is_not_said_to_rule_out_a_loss():
    assert decide(contest(n=6)).reason == "the new encoder scored the same as the earlier on the holdout (n = 6)"


def test_a_named_method_is_served_with_a_warning_that_has_the_figures():
    decision = decide(contest(champion=None, wrong={"challenger": range(52)}, method_is_set=True))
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
        ({"wrong": {"bm25": range(0, 200, 10)}}, {"challenger": 200, "reindexed": 200, "bm25": 50}),
        ({"rows_added": True}, {"challenger": 200, "reindexed": 200, "champion": 200, "bm25": 200}),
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
    assert outcomes(200, -0.05, trials=500)["challenger"] == pytest.approx(0.1, abs=0.04)
    assert outcomes(200, 0.05, trials=500)["challenger"] > 0.94


@pytest.mark.parametrize("n", [10, 30, 200, 500])
def test_in_simulation_harmless_new_rows_are_served_99_times_in_100(n):
    assert outcomes(n, trials=500)["champion"] <= 0.01


def test_in_simulation_rows_that_cost_20_points_are_refused():
    assert outcomes(200, rows_gain=-0.2, trials=200)["champion"] > 0.8
