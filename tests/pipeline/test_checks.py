from pathlib import Path
from types import SimpleNamespace

import pytest

from epr_assets.pipeline.checks import (
    answers_not_cut_off,
    inputs_not_in_pool,
    loss_fell,
    not_worse_than_bm25,
    scores_not_flat,
)
from epr_assets.store import Artifact, Manifest, Summary
from tests.workspace import copycat_lm, demo_rows


def artifact(**summary):
    """A context whose asset has this summary, and in which nothing else is stored."""
    manifest = Manifest(dataset="", key="", fingerprint="", reads={}, needs={}, facts=Summary(**summary))
    return SimpleNamespace(artifact=lambda kind: Artifact(Path(), manifest), stored=lambda kind: None)


@pytest.mark.parametrize(("losses", "passed"), [([4, 3, 9, 3, 3, 2, 1, 4], True), ([2, 2], False), ([1, 2, 3], False)])
def test_the_loss_must_fall_from_the_first_quarter_to_the_last(losses, passed):
    assert loss_fell(artifact(curves={"loss": losses})).passed is passed


def test_a_check_that_cannot_tell_gives_no_verdict():
    assert loss_fell(artifact(curves={"loss": [1]})) is None
    assert answers_not_cut_off(artifact(values={"answers": 8})) is None
    assert not_worse_than_bm25(artifact()) is None


def test_short_answers_to_new_inputs_pass(workspace):
    workspace.own(demo_rows(60))
    with copycat_lm() as server:
        workspace.configure({"lm.inference": "chat:copycat", "server.url": server.url, "prompt.answer_tokens": 100})
        pipeline, _ = workspace.compute("own", "bm25/evaluation")
    assert inputs_not_in_pool(pipeline.context("evaluation_set")).passed
    assert answers_not_cut_off(pipeline.context("bm25/predictions")).passed
    assert not_worse_than_bm25(pipeline.context("bm25/evaluation")).passed


def test_pairs_that_are_too_long_are_not_blamed_on_the_lm(workspace):
    workspace.own(demo_rows(20))
    pipeline, _ = workspace.compute("own", "lm_scores", overrides={"prompt.instruction": "Follow the policy. " * 400})
    assert "too long to score, and 0 fitted" in str(scores_not_flat(pipeline.context("lm_scores")))
