"""A result is written here as `METHOD SHOTS RIGHT`: it answers the first RIGHT of n examples rightly."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from epr_assets.evaluation.statistics import interval
from epr_assets.report.advice import Choice, advise
from epr_assets.report.findings import trades
from epr_assets.report.results import Result
from epr_assets.store import Artifact, Manifest, Summary


class InMemory(Result):
    def column(self, name):
        return self.row["columns"].get(name, {})


def made(method, shots, scores, row=(), about=(), **columns):
    ids, scores = range(len(scores)), list(map(float, scores))
    columns = {"score": scores, "group": ids, "gold": ids} | columns
    tokens = 0 if method in ("nearest", "vote") else 1000 + 50 * (40 if shots == "all" else shots)
    summary = Summary(values=dict(about), tables={"prompt_tokens": [{"lm": "chat:x", "mean": tokens}]})
    manifest = Manifest(dataset="faq", key=f"{method}/evaluation", fingerprint="", reads={}, needs={})
    manifest.summary = summary
    figures = dict(zip(("value", "low", "high"), (sum(scores) / len(scores), *interval(scores)), strict=True))
    usual = {"dataset": "faq", "lm": "chat:x", "split": "dev", "metric": "em", "n": len(scores), "method": method}
    by_id = {name: dict(zip(ids, column, strict=True)) for name, column in columns.items()}
    return InMemory(usual | figures | dict(row) | {"max_examples": shots, "columns": by_id}, Artifact(None, manifest))


def advice(ways, n=1000, **options):
    split = [way.split() for way in ways.split(",")]
    scores = [[at < int(right) for at in range(n)] for _, _, right in split]
    counts = [shots if shots == "all" else int(shots) for _, shots, _ in split]
    return advise([made(way[0], *rest, **options) for way, *rest in zip(split, counts, scores, strict=True)])


def text_of(told):
    return " ".join(told.as_json()["text"].replace("`", "").split())


# Up to five examples that only one side gets right are no clear difference, and six are: p = 2 / 2**6.
CASES = [
    ("bm25 8 500, epr_plus 8 700, zero_shot 0 20", "epr_plus 8", "Every other method is clearly worse", "tie|shown"),
    ("bm25 8 698, epr_plus 8 700", "epr_plus 8", "ties with bm25.*Training is not shown to pay", "pays"),
    ("bm25 8 700, epr_plus 8 700", "bm25 8", 'registry.method = "bm25"', "pays"),
    ("bm25 8 700, epr_plus 8 500", "bm25 8", "Training does not pay: epr_plus with 8 shots against bm25", "pays"),
    ("bm25 8 500, sbert 8 699, epr_plus 8 700", "epr_plus 8", "not shown to pay: epr_plus.* against sbert", "pays"),
    ("bm25 1 500, bm25 2 694, bm25 4 695, bm25 8 700", "bm25 4", r"best count, and is at most 1\.\d points", "Train"),
    ("bm25 4 500, bm25 all 700", "bm25 all", 'prompt.max_examples = "all"', "tie"),
    ("zero_shot 0 698, bm25 8 700", "zero_shot 0", "1,000 prompt tokens, against 1,400 for bm25", "epr run"),
    ("fixed 4 698, bm25 4 700", "fixed 4", "Retrieval is not shown to pay.*can cache", "epr run"),
    ("random 4 699, bm25 4 700, bm25 1 50", "bm25 4", "not shown to pay: bm25 with 4 shots against random", "use ran"),
    ("nearest 1 699, bm25 8 700", "nearest 1", "needs no LM.*The LM is not shown to pay.*k=1", "max_examples"),
    ("nearest 1 500, vote 1 900, bm25 8 700", "vote 1", "The LM does not pay.*vote.max_error", "nearest"),
    ("bm25 8 500, fixed 8 50, lm_oracle 8 900, brute_force 8 900", "bm25 8", "50.0%", "oracle|brute"),
    ("bm25 8 500, fixed 8 50, retired 8 900", "bm25 8", "interval 46.9 to 53.1", "retired"),
]


@pytest.mark.parametrize(("ways", "chosen", "said", "unsaid"), CASES)
def test_the_cheapest_method_that_is_shown_to_be_near_the_best_is_advised(ways, chosen, said, unsaid):
    told = advice(ways)
    assert f"{told.chosen.method} {told.chosen.shots}" == chosen
    assert text_of(told).startswith(f"For faq with chat:x, use {told.as_json()['method']}")
    assert re.search(said, text_of(told))
    assert not re.search(unsaid, text_of(told))


@pytest.mark.parametrize(
    ("available", "remedy"), [(500, "raise evaluation.size: there are 500"), (50, "All dev examples are in use")]
)
def test_a_tie_is_named_as_one_with_the_loss_that_it_leaves_open(available, remedy):
    told = advice("zero_shot 0 5, nearest 1 39, bm25 8 40", 50, about={"inputs_available": available})
    assert "it is a tie between nearest and bm25 with 8 shots." in text_of(told)
    # With one loss and no win in 50, Tango's bound is Wilson's for 1 of 50, here at a one-sided 5% / 3.
    assert re.search(f"leave open that it is up to 11.7 points below the true best.*{remedy}", text_of(told))


@pytest.mark.parametrize(
    ("rival", "tied", "said"),
    [
        (("nearest", 1, 78), "nearest epr", "it needs no LM, and scores within 3.*use that if accuracy matters"),
        (("fixed", 1, 79), "fixed epr", "it costs less, and scores within 3 points of the highest"),
        (("nearest", 1, 77), "epr nearest", r"it scores highest\..*nearest costs less, but scores 77.0%"),
        (("bm25", 8, 79), "epr bm25", "it scores highest, and none of the others costs less"),
    ],
)
def test_a_tie_still_says_what_to_use_and_why(rival, tied, said):
    method, shots, right = rival
    told = advise([made(method, shots, np.arange(100) < right), made("epr", 8, np.arange(100) >= 20)])
    assert (told.as_json()["method"], [one["method"] for one in told.as_json()["tied"]]) == (None, tied.split())
    assert re.search(rf"now, take {tied.split()[0]}[\w ]*: {said}.*(serve|With) {tied.split()[0]}", text_of(told))


@pytest.mark.parametrize(
    ("ways", "n", "options", "said"),
    [
        ("zero_shot 0 0, bm25 8 3", 3, {}, "needs 20 independent examples or more, and has 3. All"),
        ("zero_shot 0 0, bm25 8 90", 100, {"group": [at % 4 for at in range(100)]}, "and has 4, as a conversation"),
        ("zero_shot 0 0, bm25 8 17", 1000, {}, "bm25 with 8 shots, scores only 1.7%. Read the predictions"),
        ("fixed 8 0, bm25 8 0", 50, {"cause": ["cut_off"] * 50}, "50 of the 50 misses.*Raise prompt.answer_tokens"),
        ("fixed 8 50, bm25 8 79", 100, {"gold": ["yes"] * 80 + ["no"] * 20}, "always giving the most common"),
        ("fixed 8 50, bm25 8 78", 100, {"row": {"calls_right": 0.02}}, "only 2.0% of the calls"),
        ("fixed 8 50, bm25 8 99", 100, {"about": {"inputs_in_pool": 100}}, "Most dev inputs are in the pool"),
    ],
)
def test_results_that_show_nothing_get_no_recommendation(ways, n, options, said):
    told = advice(ways, n, **options)
    assert (told.as_json()["method"], told.as_json()["fewest_shots"]) == (None, {})
    assert re.search(f"nothing can be recommended.*{said}", text_of(told))


@pytest.mark.parametrize("ways", ["bm25 8 100", "bm25 8 100, random 8 10, bm25_oracle 8 150", "lm_oracle 8 150"])
def test_without_two_usable_methods_there_is_no_advice(ways):
    assert advice(ways) is None


def test_a_verdict_on_the_lm_says_how_many_of_its_answers_were_lost():
    lookup, by_lm = made("nearest", 1, [1] * 100), made("bm25", 8, [0] * 100, fault=["refused"] * 42 + [""] * 58)
    assert "For bm25 with 8 shots, 42 of 100 inputs got no whole answer" in text_of(advise([lookup, by_lm]))


def test_the_vote_is_served_with_the_error_that_the_run_set():
    vote = made("vote", 1, [1] * 100)
    vote.artifact.manifest.upstream = {"vote.max_error": 0.05}
    assert "have vote.max_error = 0.05 under" in text_of(advise([vote, made("bm25", 8, [1, 0] * 50)]))


def test_a_lookup_is_not_advised_where_any_text_counts_as_right():
    told = advice("nearest 1 950, fixed 8 700, bm25 8 900", row={"calls_right": 0.5, "false_calls": 0.1})
    assert told.chosen.method == "bm25"


def test_each_method_that_works_has_its_own_fewest_shots():
    ways = "fixed 1 500, fixed 4 502, bm25 1 600, bm25 4 700, epr 1 0, epr 4 0, bm25_oracle 1 10, bm25_oracle 4 900"
    assert advice(ways).as_json()["fewest_shots"] == {"fixed": 1, "bm25": 4}


def test_the_trade_joins_the_votes_surest_answers_with_the_lms_other_ones():
    # The vote is sure of the first 60 and wrong on 3 of those. The LM is right on the last 80.
    ids = range(100)
    sure = {"confidence": [max(0, 0.7 - at / 100) for at in ids], "answered": [at < 60 for at in ids]}
    vote = made("vote", 1, [3 <= at < 60 for at in ids], about={"retriever": "bm25"}, **sure)
    told = advise([vote, by_lm := made("bm25", 8, [at >= 20 for at in ids])])
    found = [(one.saved, one.error.split()[0], one.together.split()[0], one.certified) for one in trades(vote, by_lm)]
    assert found == [
        (0.25, "12.0", "97.0", False),
        (0.5, "6.0", "97.0", False),
        (0.6, "5.0", "97.0", True),
        (0.7, "18.6", "87.0", False),
    ]
    assert re.search(r"saves 60% of the LM calls.* of 5\.0% .* together score 97\.0 .*against 80\.0", text_of(told))


WAYS = [("nearest", 1), ("zero_shot", 0), ("fixed", 1), ("bm25", 1), ("fixed", 4), ("bm25", 4), ("epr", 8)]


@given(st.dictionaries(st.sampled_from(WAYS), st.integers(4, 40), min_size=2))
def test_the_advice_ignores_the_order_of_the_results(right):
    results = [made(*way, [at < count for at in range(40)]) for way, count in right.items()]
    assert advise(results[::-1]).as_json() == advise(results).as_json()


def simulate(rng, n, gaps, noise, size):
    """Choose among methods that lie `gaps` below the best, which is the dearest. Return the true and the stated loss.

    Methods share each example's difficulty, but for a share `noise`. A group's `size` examples have the same scores.
    """
    gaps, shared = np.array([*gaps, 0]), rng.random(n // size)
    own = rng.random((len(gaps), n // size))
    right = np.where(rng.random(own.shape) < noise, own, shared) < 0.8 - gaps[:, None]
    groups = np.arange(n) // size
    results = [made(*way, scores[groups], group=groups) for way, scores in zip(WAYS[-len(gaps) :], right, strict=True)]
    choice = Choice(results)
    return bool(choice.chosen), gaps[results.index(choice.pick)], choice.bounds[choice.pick]


@pytest.mark.parametrize("gaps", [[0.03], [0.03] * 5, [0.1, 0.05, 0.03, 0.01]], ids=str)
def test_a_method_that_is_three_points_worse_is_recommended_in_under_one_trial_of_twenty(gaps):
    rng = np.random.default_rng(0)
    for n in (30, 150, 600):
        trials = [simulate(rng, n, gaps, noise, size) for noise in (0, 0.3) for size in (1, 1, 1, 3) for _ in range(25)]
        assert np.mean([named and loss >= 0.03 for named, loss, _ in trials]) < 0.05
        assert np.mean([loss > bound for _, loss, bound in trials]) < 0.05


def test_a_method_that_is_far_ahead_is_nearly_always_recommended():
    rng = np.random.default_rng(0)
    trials = [simulate(rng, 200, [0.15, 0.15, 0.15], 0.3, 1) for _ in range(50)]
    assert np.mean([named and not loss for named, loss, _ in trials]) > 0.85
