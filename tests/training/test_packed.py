import random

import pytest
import torch

from epr_assets.training.encoders.encoder import Encoder, load_encoder
from epr_assets.training.encoders.packed import dropout
from tests.tiny_encoder import save_tiny_encoder


@pytest.fixture(scope="module")
def without_dropout(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("encoder"), dropout=0.0)


def random_texts(rng, count, longest):
    return [tuple(rng.choices(range(5, 50), k=rng.randint(1, longest))) for _ in range(count)]


@pytest.mark.parametrize("pooling", ["cls", "mean", "max", "weightedmean", "lasttoken"])
@pytest.mark.parametrize(("count", "longest"), [(1, 1), (64, 1), (3, 32), (40, 33), (9, 100)])
def test_packed_texts_get_the_vectors_and_gradients_of_one_text_at_a_time(without_dropout, pooling, count, longest):
    encoder, texts = (
        Encoder(load_encoder(without_dropout), pooling, False),
        random_texts(random.Random(0), count, longest),
    )
    weights = [weight for name, weight in encoder.named_parameters() if "pooler" not in name]
    assert encoder.train().packs
    packed = encoder(texts)
    assert not encoder.eval().packs
    alone = torch.cat([encoder([text]) for text in texts])
    torch.testing.assert_close(packed, alone, atol=1e-4, rtol=1e-4)
    direction = torch.randn(alone.shape, generator=torch.Generator().manual_seed(0))
    gradients = (torch.autograd.grad(vectors, weights, direction) for vectors in (packed, alone))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_batches_of_any_lengths_reach_the_weights_in_few_shapes_and_with_little_padding(without_dropout):
    encoder, rng, read = Encoder(load_encoder(without_dropout), "mean", False).train(), random.Random(0), []
    encoder.model.encoder.layer[0].intermediate.register_forward_pre_hook(lambda _, given: read.append(len(given[0])))
    for _ in range(30):
        encoder(texts := random_texts(rng, 30, 40))
        assert 0 <= read[-1] - sum(map(len, texts)) < 64
    assert len(set(read)) <= 6


def test_dropout_zeroes_its_share_of_the_values_keeps_their_mean_and_follows_the_seed():
    module, ones = torch.nn.Dropout(0.1), torch.ones(999, 101)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        first, second = dropout(module, ones), dropout(module, ones)
        torch.manual_seed(0)
        assert torch.equal(dropout(module, ones), first)
    assert not torch.equal(first, second)
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.9])
    assert float((first == 0).float().mean()) == pytest.approx(0.1, abs=0.004)
    assert torch.equal(dropout(module.eval(), ones), ones)
