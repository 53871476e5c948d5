import math
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from epr_assets.data.demo import generate
from epr_assets.data.outputs import pattern
from epr_assets.training import recipes
from epr_assets.training.encoders.dual_encoder import SharedEncoder
from epr_assets.training.loop import Schedule, Trainer
from epr_assets.training.recipes import COSINE_SCALE, Neighbourhoods, ranking_and_parts_loss, ranking_loss
from epr_assets.training.surrogate import SIMILAR_INPUTS, Overlaps, Surrogate

POOL, UNSEEN = generate("train", 300), generate("dev", 100)
WEIGHTS = {"pattern words": (2.0, 1.0), "whole pattern": (2.0, 0.0)}
PARTS = Overlaps(POOL).frequent_parts()


def test_the_ranking_loss_equals_a_value_worked_out_on_paper():
    # The vectors are equally far apart, so each gives the other two a half. Only the first text wants otherwise:
    # (3/4, 1/4), at a cost of 3/4 ln(3/2) + 1/4 ln(1/2) = 0.1308. The diagonal does not count.
    scores = torch.tensor([[99.0, math.log(3), 0.0], [5.0, 99.0, 5.0], [0.0, 0.0, 99.0]])
    assert ranking_loss(torch.eye(3), scores).item() == pytest.approx(0.1308 / 3, abs=1e-4)


def test_the_ranking_loss_is_zero_where_the_cosines_are_the_scores():
    vectors = torch.nn.functional.normalize(torch.randn(6, 4, generator=torch.Generator().manual_seed(0)))
    assert ranking_loss(vectors, COSINE_SCALE * vectors @ vectors.T).item() == pytest.approx(0, abs=1e-5)


def test_the_loss_of_the_parts_is_shared_among_the_parts_that_are_there():
    # The ranking is perfect. Each of the six logits is 0 and so costs ln 2, and four parts are there to find.
    outputs, parts = torch.cat([torch.eye(3), torch.zeros(3, 2)], dim=1), torch.tensor([[1, 1], [1, 0], [0, 1]])
    assert ranking_and_parts_loss(outputs, torch.zeros(3, 3), parts).item() == pytest.approx(5 * 6 * math.log(2) / 4)


def test_a_vector_is_the_mean_of_its_input_alone_whatever_the_padding(tiny_encoder):
    model, tokenizer = AutoModel.from_pretrained(tiny_encoder), AutoTokenizer.from_pretrained(tiny_encoder)
    means = [model(**tokenizer(e.input, return_tensors="pt")).last_hidden_state[0].mean(0) for e in POOL[:20]]
    plain = torch.nn.functional.normalize(torch.stack(means)).detach()
    np.testing.assert_allclose(
        SharedEncoder.pretrained(tiny_encoder, None, 256).embed_pool(POOL[:20]), plain, atol=1e-4
    )


@pytest.mark.parametrize(("block", "searched"), [(300, 300), (100, 100), (299, 150)])
def test_a_batch_draws_each_querys_best_other_examples_from_one_block(tiny_encoder, monkeypatch, block, searched):
    monkeypatch.setattr(recipes, "BLOCK", block)
    monkeypatch.setattr(recipes, "DEPTH", 1)
    table, asked = np.random.default_rng(0).random((300, 300)) + 9 * np.eye(300), []

    def among(candidates):
        return lambda queries: asked.append(list(candidates)) or table[np.ix_(queries, candidates)]

    batches = Neighbourhoods(SharedEncoder.pretrained(tiny_encoder, None, 256), POOL, among, among, PARTS)
    queries, rng, seen = [0, 1, 2, 77], random.Random(0), set()
    for _ in range(20):
        batch, (candidates, _, members) = batches.batch(queries, rng), asked[-3:]
        best = [max(set(candidates) - {query}, key=lambda at: table[query, at]) for query in queries]
        assert (len(candidates), members) == (searched, sorted({*queries, *best}))
        assert len(batch.texts[0]) == len(members)
        seen |= set(candidates)
    assert len(seen) == 300


@pytest.mark.parametrize("size", [7, 10, 11, 300])
def test_a_part_that_every_output_has_counts_for_nothing(tiny_encoder, size):
    pool, model = (
        [replace(one, output="same") for one in POOL[:size]],
        SharedEncoder.pretrained(tiny_encoder, None, 256),
    )
    among = Surrogate(Overlaps(pool), WEIGHTS).among
    Neighbourhoods(model, pool, among, among, Overlaps(pool).frequent_parts())
    model.set_parts_weight(1)
    assert not model.embed_pool(pool)[:, 32:].any()


def test_after_training_both_meaning_and_parts_find_the_pattern_of_unseen_inputs_more_often(tiny_encoder, tmp_path):
    model = SharedEncoder.pretrained(tiny_encoder, None, 256)
    start = {name: weight.clone() for name, weight in model.state_dict().items()}

    def right():
        best = (model.embed_queries(UNSEEN) @ model.embed_pool(POOL).T).argmax(axis=1)
        pairs = zip(UNSEEN, (POOL[at] for at in best), strict=True)
        return sum(pattern(a.input, a.output) == pattern(b.input, b.output) for a, b in pairs)

    before, scorers = right(), [Surrogate(Overlaps(POOL), weights).among for weights in (WEIGHTS, SIMILAR_INPUTS)]
    batches = Neighbourhoods(model, POOL, *scorers, PARTS)
    Trainer(model, batches, Schedule(10, 3e-3, dtype="float32")).fit(tmp_path / "checkpoint")
    for weight in (0, 1e6):
        model.set_parts_weight(weight)
        assert right() > 1.3 * before
    changed = [name for name, weight in start.items() if not torch.equal(weight, model.state_dict()[name])]
    assert changed
    assert all(".encoder.layer." in name for name in changed)
