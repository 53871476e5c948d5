"""The products and the attention that only some hardware takes must agree with torch's own."""

from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import linear, scaled_dot_product_attention

from epr_assets.lm.local import attention
from epr_assets.lm.local import linear as products
from epr_assets.lm.local.linear import Linear, PackedLinear
from epr_assets.lm.local.network import causal_mask
from epr_assets.models.hardware import is_out_of_memory, pick_dtype


@pytest.mark.parametrize("kind", [Linear, PackedLinear])
@pytest.mark.parametrize("biased", [False, True])
def test_a_product_equals_the_plain_one(kind, biased):
    if kind is PackedLinear and not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    torch.manual_seed(0)
    weight, x, other = torch.randn(40, 24), torch.randn(7, 24), torch.randn(7, 40)
    bias = torch.randn(40) if biased else None
    product, expected = kind(weight, bias), linear(x, weight, bias)
    found = [product(x), product.plus(x, other.clone()), product.times(x, other.clone()), product.silu(x)]
    plain = [expected, expected + other, expected * other, expected * expected.sigmoid()]
    torch.testing.assert_close(found, plain, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("window", [None, 6])
@pytest.mark.parametrize(
    "way", [attention.eager_attention, attention.attend_causally, attention.attend_with_repeated_heads]
)
def test_attention_equals_the_fused_kernel(way, window, monkeypatch):
    monkeypatch.setattr(attention, "QUERY_BLOCK", 4)
    torch.manual_seed(0)
    queries, keys, values = torch.randn(2, 6, 11, 8), torch.randn(2, 2, 20, 8), torch.randn(2, 2, 20, 8)
    mask = causal_mask(torch.arange(9, 20), 20, window, torch.float32)
    expected = scaled_dot_product_attention(queries, keys, values, mask, scale=0.3, enable_gqa=True)
    torch.testing.assert_close(way(queries, keys, values, mask, 0.3), expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
@pytest.mark.parametrize("window", [None, 9])
def test_attending_to_two_parts_equals_attending_to_all(dtype, tolerance, window):
    torch.manual_seed(0)
    queries, (keys, values) = torch.randn(6, 40, 8).to(dtype), torch.randn(2, 2, 90, 8).to(dtype)
    mask = causal_mask(torch.arange(50, 90), 90, window, dtype)
    parts = (
        attention.attend_to_part(queries, keys[:, part], values[:, part], mask[:, part], 0.25)
        for part in (slice(50), slice(50, None))
    )
    whole = (tensor[None].float() for tensor in (queries, keys, values, mask))
    expected = attention.attend_with_repeated_heads(*whole, 0.25)[0]
    torch.testing.assert_close(attention.join_parts(*parts), expected, atol=tolerance, rtol=0)


def test_a_gpu_is_never_given_a_mask_with_shared_heads(monkeypatch):
    heads = []
    monkeypatch.setattr(attention, "scaled_dot_product_attention", lambda *given, **_: heads.extend(given[:3]))
    queries, keys = torch.empty(1, 6, 3, 8, device="meta"), torch.empty(1, 2, 5, 8, device="meta")
    attention.attend(queries, keys, keys, torch.empty(3, 5, device="meta"), 0.3)
    assert [tensor.shape[1] for tensor in heads] == [6, 6, 6]


@pytest.mark.parametrize("left", [{}, {"_is_mkldnn_bf16_supported": lambda: True}])
def test_a_torch_without_the_private_operators_still_multiplies(monkeypatch, left):
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**left), raising=False)
    monkeypatch.setattr(products, "_packing_works", products._packing_works.__wrapped__)
    module, x = torch.nn.Linear(8, 4, dtype=torch.bfloat16), torch.ones(3, 8, dtype=torch.bfloat16)
    torch.testing.assert_close(products.fuse_linears(module)(x), module(x))


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [({"avx512_bf16": True}, torch.bfloat16), ({"amx_tile": True}, torch.bfloat16), ({"neon": True}, torch.float32)],
)
def test_the_precision_follows_the_processor(monkeypatch, capabilities, expected):
    monkeypatch.setattr(torch, "cpu", SimpleNamespace(get_capabilities=lambda: capabilities))
    assert pick_dtype("auto", torch.device("cpu")) == expected


def test_running_out_of_memory_on_apples_gpus_is_recognised():
    assert is_out_of_memory(RuntimeError("MPS backend out of memory (MPS allocated: 9.00 GB)"))
    assert not is_out_of_memory(RuntimeError("MPS does not support this operator"))
