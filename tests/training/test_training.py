import math

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from epr_assets.data.demo import generate
from epr_assets.training import loop
from epr_assets.training.encoders.dual_encoder import DualEncoder
from epr_assets.training.labels import Label
from epr_assets.training.loop import Batch, Schedule, Trainer, backpropagate, rate_factor
from epr_assets.training.recall import recall_at
from epr_assets.training.recipes import Triples, contrastive_loss
from tests.tiny_encoder import save_tiny_encoder

POOL = generate("train", 300)
INPUTS = torch.tensor([[1.0, 0.0], [0.0, 1.0]])
EXAMPLES = torch.tensor([[2.0, 0.0], [0.0, 1.0], [1.0, 1.0], [0.0, 0.0]])


def test_the_loss_equals_a_value_worked_out_on_paper():
    # The similarities are (2, 0, 1, 0) and (0, 1, 1, 0), so the losses are
    # ln(e^2 + 1 + e + 1) - 2 = 0.4938 and ln(1 + e + e + 1) - 1 = 1.0064.
    assert contrastive_loss(INPUTS, EXAMPLES).item() == pytest.approx(0.7501, abs=1e-4)


def test_an_ignored_example_is_no_negative_but_the_own_positive_stays():
    ignored = torch.tensor([[True, False, True, False], [False, True, False, False]])
    expected = (math.log(math.e**2 + 2) - 2 + 1.0064) / 2
    assert contrastive_loss(INPUTS, EXAMPLES, ignored).item() == pytest.approx(expected, abs=1e-4)


def test_the_rate_warms_up_and_decays_linearly():
    assert [rate_factor(step, 20) for step in (0, 1, 2, 19)] == pytest.approx([0.5, 1, 18 / 19, 1 / 19])


def plain_vectors(model, name, texts):
    encoded = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    return model(**encoded).last_hidden_state[:, 0]


def batch_of(model, examples):
    inputs = model.tokenize([example.input for example in examples[: len(examples) // 2]])
    return Batch([inputs, model.tokenize([example.pair_text for example in examples])], contrastive_loss)


def gradients(model):
    return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])


def test_embedding_equals_a_plain_padded_pass(tiny_encoder):
    examples = POOL[:60] + POOL[:3]
    plain = plain_vectors(AutoModel.from_pretrained(tiny_encoder), tiny_encoder, [e.pair_text for e in examples])
    np.testing.assert_allclose(
        DualEncoder.pretrained(tiny_encoder, None, 256).embed_pool(examples), plain.detach(), atol=1e-4
    )


@pytest.mark.parametrize("budget", [10**6, 300, 1])
@pytest.mark.parametrize("packed", [True, False])
def test_gradients_equal_those_of_one_plain_pass_whatever_the_memory(budget, packed, tmp_path, monkeypatch):
    monkeypatch.setattr("epr_assets.training.encoders.encoder.Encoder.packs", packed)
    name, examples = save_tiny_encoder(tmp_path, dropout=0.0), POOL[:30] + POOL[:2]
    model = DualEncoder.pretrained(name, None, 256).train()
    loss = backpropagate(model, batch_of(model, examples), budget, 0, torch.float32)
    plain = torch.nn.ModuleList(AutoModel.from_pretrained(name) for _ in range(2))
    inputs = plain_vectors(plain[0], name, [example.input for example in examples[:16]])
    expected = contrastive_loss(inputs, plain_vectors(plain[1], name, [example.pair_text for example in examples]))
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    torch.testing.assert_close(gradients(model), gradients(plain), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gradient_caching_replays_the_same_dropout(tiny_encoder, monkeypatch, dtype):
    monkeypatch.setattr("epr_assets.training.encoders.encoder.Encoder.chunk_tokens", 768)
    found = []
    for budget in (10**6, 768):
        model = DualEncoder.pretrained(tiny_encoder, None, 256).train()
        backpropagate(model, batch_of(model, POOL[:100]), budget, 0, dtype)
        found.append(gradients(model))
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-4)


def test_bfloat16_gradients_point_the_way_of_float32_ones(tmp_path):
    name, found = save_tiny_encoder(tmp_path, dropout=0.0), []
    for dtype in (torch.float32, torch.bfloat16):
        model = DualEncoder.pretrained(name, None, 256).train()
        backpropagate(model, batch_of(model, POOL[:30]), 10**6, 0, dtype)
        found.append(gradients(model))
    assert not torch.equal(*found)
    assert torch.cosine_similarity(*found, dim=0) > 0.99


def labels_by_call(queries):
    """Positives make the query's call, and negatives another."""
    calls = [example.output.rpartition("(")[0].rpartition(" ")[2].rpartition("(")[2] for example in POOL]
    labels = []
    for query in queries:
        others = [*range(query + 1, len(POOL)), *range(query)]
        labels.append(
            Label(query, *([at for at in others if (calls[at] == calls[query]) == same][:20] for same in (True, False)))
        )
    return labels


def train(name, epochs, queries=40, checkpoint=None, dtype="float32"):
    model = DualEncoder.pretrained(name, None, 256)
    schedule = Schedule(epochs, 3e-3, batch_size=20, dtype=dtype)
    return model, Trainer(model, Triples(model, POOL, labels_by_call(range(queries)), True), schedule).fit(checkpoint)


def test_training_improves_recall_on_unseen_queries(tmp_path):
    name, unseen = save_tiny_encoder(tmp_path, dropout=0.0), labels_by_call(range(240, 300))
    before = recall_at(20, DualEncoder.pretrained(name, None, 256), POOL, unseen, range(300))
    assert recall_at(20, train(name, 25, queries=240)[0], POOL, unseen, range(300)) > 2 * before


def test_sparse_embedding_gradients_change_nothing(tiny_encoder, monkeypatch):
    fast = train(tiny_encoder, 2)[1]
    monkeypatch.setattr(Trainer, "_use_sparse_embedding_gradients", lambda self: None)
    assert fast == pytest.approx(train(tiny_encoder, 2)[1], rel=1e-3)


def test_a_resumed_run_ends_where_an_unbroken_one_does(tiny_encoder, tmp_path, monkeypatch):
    whole, losses = train(tiny_encoder, 3)
    calls = []

    def dying(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return backpropagate(*arguments)

    monkeypatch.setattr(loop, "backpropagate", dying)
    with pytest.raises(KeyboardInterrupt):
        train(tiny_encoder, 3, checkpoint=tmp_path / "checkpoint")
    resumed, resumed_losses = train(tiny_encoder, 3, checkpoint=tmp_path / "checkpoint")
    assert (len(calls), resumed_losses) == (4 + 4, losses)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


def test_running_out_of_memory_halves_the_budget_and_goes_on(tmp_path, monkeypatch):
    name = save_tiny_encoder(tmp_path, dropout=0.0)
    expected = train(name, 1)[1]

    def cramped(model, batch, budget, *rest):
        loss = backpropagate(model, batch, budget, *rest)
        if budget > 200:
            raise torch.OutOfMemoryError
        return loss

    monkeypatch.setattr(loop, "backpropagate", cramped)
    assert train(name, 1)[1] == pytest.approx(expected, rel=1e-3)
