import pytest

from epr_assets.store import Summary
from tests.report.shelf import EVERY_METHOD, LM

NONE, HALF, ALL = (0, 0, 0, 0), (1, 1, 0, 0), (1, 1, 1, 1)
CASED = {"retrieval.lowercase": False}
SERVED = {"model": "chat:big", "url": "http://127.0.0.1:8000/v1"}
OTHER_LM = LM | {"model": "other"}

CHANGES = {
    "retrieval.lowercase=False": ({}, CASED),
    "prompt.answer_tokens=6": ({}, {"prompt.answer_tokens": 6}),
    "prompt.instruction='Parse.'": ({}, {"template": EVERY_METHOD["template"] | {"instruction": "Parse."}}),
    "prompt.tokenizer=other": ({}, {"tokenizers": [{"lm": "lm", "tokenizer": {"model": "other", "revision": "f"}}]}),
    "pool=ffffffff": ({}, {"pool": "f" * 16}),
    "evaluation_set=ffffffff": ({}, {"evaluation_set": "f" * 16}),
    "lm.inference revision=ffffffff": ({}, {"lm.inference": [LM | {"revision": "f" * 40}]}),
    "lm.inference dtype=float32": ({}, {"lm.inference": [LM | {"dtype": "float32"}]}),
    "lm.inference url=http://127.0.0.1:9000/v1": (
        {"lm.inference": [SERVED]},
        {"lm.inference": [SERVED | {"url": "http://127.0.0.1:9000/v1"}]},
    ),
    "evaluation.metric file=2": ({"evaluation.metric": ["my.py:f", "1"]}, {"evaluation.metric": ["my.py:f", "2"]}),
    "lm.inference server.revision=2": ({"lm.inference": [SERVED]}, {"lm.inference": [SERVED | {"server.revision": 2}]}),
    "a.later_setting=2": ({"a.later_setting": 1}, {"a.later_setting": 2}),
}


@pytest.mark.parametrize("label", CHANGES)
def test_a_newer_bm25_from_other_data_or_settings_is_labelled_and_is_not_the_baseline(shelf, label):
    usual, changed = CHANGES[label]
    shelf.add("bm25", HALF, usual)
    shelf.add("epr", ALL, usual)
    shelf.add("bm25", NONE, changed)
    assert shelf.results("epr")[0]["difference_to_bm25"] == "0.5"
    newer, older = shelf.results("bm25")
    assert newer["variant"] == label != older["variant"]
    assert (newer["p"], older["p"]) == ("", "")
    assert label in shelf.tables()


def test_without_a_like_baseline_the_page_says_why_nothing_is_compared(shelf):
    shelf.add("bm25", HALF, CASED)
    shelf.add("epr", ALL)
    assert shelf.results("epr")[0]["difference_to_bm25"] == ""
    assert "not compared bm25 was run with another retrieval.lowercase" in shelf.tables()


def test_of_several_like_baselines_the_newest_is_used_and_named(shelf):
    shelf.add("bm25", HALF)
    shelf.add("random", NONE)
    assert "against bm25 of" not in shelf.tables()
    shelf.add("bm25", ALL, CASED)
    used = "bm25 of 2026-01-01 02:00 UTC with retrieval.lowercase=False"
    assert [(row["difference_to_bm25"], row["bm25_used"]) for row in shelf.results("random")] == [("-1.0", used)]
    assert f"against {used}" in shelf.tables()


@pytest.mark.parametrize("change", [{"lm.inference": [OTHER_LM, LM]}, {"holdout": "f" * 16}])
def test_what_changes_no_answer_neither_parts_a_pair_nor_repeats_a_result(shelf, change):
    shelf.add("bm25", HALF)
    shelf.add("epr", ALL)
    shelf.add("bm25", HALF, change)
    assert shelf.results("epr")[0]["difference_to_bm25"] == "0.5"
    assert [row["variant"] for row in shelf.results("bm25") if row["lm"] == "lm"] == [""]


def test_a_costly_method_is_compared_on_the_inputs_that_it_answered(shelf):
    shelf.add("bm25", (1, 0, 1, 1))
    shelf.add("brute_force", (1, 1), {"rankers": [LM]})
    assert shelf.results("brute_force")[0]["difference_to_bm25"] == "0.5"
    assert "on the 2 examples that both answered" in shelf.tables()


def test_a_one_shot_oracle_is_compared_with_one_shot_bm25_only(shelf):
    shelf.add("bm25", HALF)
    shelf.add("any_correct_oracle", ALL, {"prompt.max_examples": 1})
    assert "not compared there is no bm25 result for this table's data and settings" in shelf.tables()
    shelf.add("bm25", NONE, {"prompt.max_examples": 1})
    assert shelf.results("any_correct_oracle")[0]["difference_to_bm25"] == "1.0"


@pytest.mark.parametrize(("method", "shots"), [("zero_shot", 0), ("nearest", 1), ("vote", 1)])
def test_a_baseline_is_compared_with_bm25_whatever_its_own_count(shelf, method, shots):
    shelf.add("bm25", HALF)
    shelf.add(method, NONE, {"prompt.max_examples": shots})
    assert shelf.results(method)[0]["difference_to_bm25"] == "-0.5"


def test_epr_plus_is_compared_with_the_epr_that_had_its_scoring_lm(shelf):
    shelf.add("epr_plus", [1] * 10)
    assert "against epr" not in shelf.tables()
    shelf.add("epr", [1] * 10, {"lm.scoring": OTHER_LM | {"revision": "f"}})
    assert "against epr: not compared epr was run with another lm.scoring 2026" in shelf.tables()
    shelf.add("epr", [1] * 4 + [0] * 6)
    (row,) = shelf.results("epr_plus")
    assert (float(row["difference_to_epr"]), float(row["p_against_epr"])) == pytest.approx((0.6, 2 / 2**6))
    assert 0 < float(row["difference_to_epr_low"]) < 0.6 < float(row["difference_to_epr_high"]) < 1
    assert "against epr: better (+60.0 points" in shelf.tables()


def test_side_by_side_shows_only_beside_the_bm25_that_it_was_made_with(shelf):
    """With candidates from sbert, epr does not depend on retrieval.lowercase, so either bm25 is like it."""
    bm25, epr = shelf.add("bm25", HALF).manifest, shelf.add("epr", ALL, without="retrieval.lowercase").manifest
    shelf.write(
        "epr/side_by_side",
        lambda _: Summary(values={"epr_wins": 2, "bm25_wins": 0}, tables={"examples": []}),
        dataset="own",
        reads={},
        upstream=bm25.upstream | epr.upstream | epr.reads,
        needs={one.key: one.fingerprint for one in (epr, bm25)},
    )
    assert "does better than bm25: 2." in shelf.tables()
    shelf.add("bm25", NONE, CASED)
    assert "Side by side" not in shelf.tables()
