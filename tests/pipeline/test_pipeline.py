import math
import random

import pytest

from epr_assets import EprError
from epr_assets.methods.table import METHODS
from epr_assets.pipeline.plan import make_plan
from tests.workspace import copycat_lm, demo_rows


def test_all_missing_upstream_assets_are_named_at_once(workspace):
    with pytest.raises(EprError, match=r"first: examples, candidate_sets, lm_scores\.$"):
        workspace.pipeline().materialize("epr/labels")


def test_a_damaged_artifact_is_computed_again_and_costs_no_lm_work(workspace):
    run, _ = workspace.compute("demo", "epr/labels")
    (run.artifact("lm_scores").path / "sets.parquet").write_bytes(b"cut")
    (run.artifact("examples").path / "manifest.json").write_text("{")
    assert make_plan(workspace.pipeline(), ["lm_scores"])[0].reason == "it is damaged"
    again, computed = workspace.compute("demo", "epr/labels")
    assert (computed, again.resources.models.pairs_scored) == (["examples", "lm_scores"], 0)


def test_a_step_that_fails_leaves_nothing(workspace):
    workspace.own([(f"input {n}", "always the same") for n in range(30)])
    workspace.configure({"labels.same_output": 9})
    with pytest.raises(EprError, match="share one output"):
        workspace.compute("own", "epr/labels")
    assert not list(workspace.pipeline("own").store.folders("own", "epr/labels"))


def test_a_newer_artifact_is_refused_by_name(workspace):
    run, _ = workspace.compute("demo", "examples")
    (run.artifact("examples").path / "manifest.json").write_text('{"format": 99}')
    with pytest.raises(EprError, match=r"manifest\.json has format 99"):
        workspace.compute("demo", "examples")


@pytest.mark.slow
def test_scores_are_paid_for_once_across_changes(workspace):
    def scored(rows, candidates):
        workspace.own(rows)
        overrides = {"labels.queries": "all", "labels.candidates": candidates}
        planned = make_plan(workspace.pipeline("own", overrides), ["lm_scores"])[0].cost.pairs
        run, _ = workspace.compute("own", "lm_scores", overrides=overrides)
        assert run.resources.models.pairs_scored == planned
        return planned

    first = scored(demo_rows(500), 10)
    assert first > 4000
    assert scored(random.Random(0).sample(demo_rows(500), 500), 10) == 0
    assert scored(demo_rows(500), 20) == first
    assert 0 < scored(demo_rows(505), 10) <= 0.1 * first


@pytest.mark.slow
def test_gold_outputs_change_no_prompt_but_the_oracles(workspace):
    rows = demo_rows(66)

    def prompts(golds):
        workspace.write_table("dev.csv", [(text, gold) for (text, _), gold in zip(rows[60:], golds, strict=True)])
        workspace.own(rows[:60], dev="dev.csv")
        run, _ = workspace.compute(
            "own", *(f"{name}/prompts" for name in METHODS), overrides={"prompt.answer_tokens": None}
        )
        return {
            name: [(row["prompt"], row["answer_tokens"]) for row in run.artifact(f"{name}/prompts").prompts()]
            for name in METHODS
        }

    true, false = prompts([gold for _, gold in rows[60:]]), prompts(["stock(eggs)\n" * 20] * 6)
    assert {name for name in METHODS if true[name] != false[name]} == {"bm25_oracle", "lm_oracle", "any_correct_oracle"}


def test_a_proxy_reuses_scores_and_packs_for_each_lm(finished, tmp_path, tiny_lm):
    from tests.tiny_models import save_tiny_lm

    short = save_tiny_lm(tmp_path, "gpt2", context=200)
    run, computed = finished.compute("demo", "epr/evaluation", overrides={"lm.inference": [tiny_lm, short]})
    assert (computed, run.resources.models.pairs_scored) == (["epr/prompts", "epr/predictions", "epr/evaluation"], 0)
    longest = {
        lm: max(row["tokens"] for row in run.artifact("epr/prompts").prompts() if row["lm"] == lm)
        for lm in (tiny_lm, short)
    }
    assert longest[short] <= 200 - 12 < longest[tiny_lm]
    rows = run.artifact("epr/evaluation").summary.tables["results"]
    assert [(row["lm"], row["scoring_lm"]) for row in rows] == [(tiny_lm, tiny_lm), (short, tiny_lm)]


@pytest.mark.parametrize("query", ["output", "pair"])
@pytest.mark.parametrize("retriever", ["bm25", "sbert"])
def test_candidates_match_on_what_is_asked(workspace, retriever, query):

    # Two rows share each output, and two others each input but for one word.
    words = "kitchen bedroom garage attic study hall cellar nursery porch lounge".split()
    workspace.write_table("dev.csv", [("a", "b")])
    workspace.own([(f"{words[n // 2]} " * 20 + str(n), words[n % 10]) for n in range(20)], dev="dev.csv")
    overrides = {"labels.retriever": retriever, "labels.query": query, "holdout.size": 0}
    run, _ = workspace.compute("own", "candidate_sets", overrides=overrides)
    key = (lambda example: example.output) if query == "output" else (lambda example: example.input.split()[0])
    pool, sets = run.artifact("examples").pool, run.artifact("candidate_sets").sets()
    assert all(key(pool[found.query]) == key(pool[found.candidates[0]]) for found in sets)


def test_any_correct_is_one_shot_and_counts_the_best_answer(workspace):
    with copycat_lm() as server:
        # By BM25, the right output is only the second hit of "a b", and no hit of "c".
        workspace.write_table("dev.csv", [("first", "a b"), ("second", "c")])
        filler = [(f"input {n}", f"filler {n}") for n in range(10)]
        workspace.own([("one", "a b a b"), ("two", "a b"), *filler], dev="dev.csv")
        overrides = {"lm.inference": "completions:copycat", "server.url": server.url, "holdout.size": 0}
        run, _ = workspace.compute(
            "own", "any_correct_oracle/evaluation", "bm25_oracle/evaluation", overrides=overrides
        )
    (best,), (plain,) = (
        run.artifact(f"{name}_oracle/evaluation").summary.tables["results"] for name in ("any_correct", "bm25")
    )
    assert (best["value"], best["n"], best["max_examples"], plain["value"]) == (0.5, 2, 1, 0)


def test_an_epoch_of_epr_plus_has_a_limit(finished):
    def trained(most):
        overrides = {"training.plus_queries": most, "training.plus_epochs": 3, "training.batch_size": 8}
        return finished.compute("demo", "epr_plus/encoders", overrides=overrides)[0].artifact("epr_plus/encoders")

    pool = len(finished.pipeline().artifact("examples").pool)
    assert len(trained(16).summary.curves["loss"]) == 3 * 2
    assert len(trained("all").summary.curves["loss"]) == 3 * math.ceil(pool / 8) > 3 * 2


def test_epr_plus_prepares_only_about_as_many_rows_as_its_epochs_can_draw(finished, monkeypatch):
    monkeypatch.setattr("epr_assets.training.recipes.BLOCK", 10)
    overrides = {"training.plus_queries": 7, "training.plus_epochs": 2}
    run, _ = finished.compute("demo", "epr_plus/faiss_index", overrides=overrides)
    assert 14 <= run.artifact("epr_plus/encoders").summary.values["training_queries"] < 28
    assert run.artifact("epr_plus/faiss_index").summary.values["vectors"] == len(run.artifact("examples").pool) >= 28
