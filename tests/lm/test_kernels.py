"""The products and the attention that only some hardware takes must agree with torch's own."""

import pytest
import torch
from torch.nn.functional import linear, scaled_dot_product_attention

from epr_assets.lm.fast import attention
from epr_assets.lm.fast.linear import Linear, PackedLinear
from epr_assets.lm.fast.network import causal_mask


@pytest.mark.parametrize("kind", [Linear, PackedLinear])
@pytest.mark.parametrize("biased", [False, True])
def test_a_product_equals_the_plain_one(kind, biased):
    if kind is PackedLinear and not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    torch.manual_seed(0)
    weight, x, other = torch.randn(40, 24), torch.randn(7, 24), torch.randn(7, 40)
    bias = torch.randn(40) if biased else None
    product, expected = kind(weight, bias), linear(x, weight, bias)
    found = [product(x), product.plus(x, other.clone()), product.times(x, other.clone())]
    torch.testing.assert_close(found, [expected, expected + other, expected * other], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("window", [None, 6])
@pytest.mark.parametrize("way", [attention.eager_attention, attention.attend_causally])
def test_attention_equals_the_fused_kernel(way, window, monkeypatch):
    monkeypatch.setattr(attention, "QUERY_BLOCK", 4)
    torch.manual_seed(0)
    queries, keys, values = torch.randn(2, 6, 11, 8), torch.randn(2, 2, 20, 8), torch.randn(2, 2, 20, 8)
    mask = causal_mask(torch.arange(9, 20), 20, window, torch.float32)
    expected = scaled_dot_product_attention(queries, keys, values, mask, scale=0.3, enable_gqa=True)
    torch.testing.assert_close(way(queries, keys, values, mask, 0.3), expected)
