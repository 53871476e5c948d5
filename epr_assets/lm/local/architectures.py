"""Builds a `Network` from the weights of each supported family of transformers' models."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from epr_assets.lm.local.linear import LMHead, fuse_linears
from epr_assets.lm.local.network import Layer, Network, Transform


def unsupported_reason(config: Any) -> str | None:
    """Return why a model with this configuration cannot take the fast path, or None if it can."""
    if config.model_type not in _FAMILIES:
        return f"its architecture, {config.model_type}, is not among {', '.join(_FAMILIES)}"
    if getattr(config, "quantization_config", None):
        return "its weights are quantized"
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
        return "its position embeddings depend on the length of the text"
    return None


@torch.inference_mode()
def to_network(model: Any) -> Network:
    """Move a model's weights into a `Network`, a layer at a time so that they are never held twice."""
    return _FAMILIES[model.config.model_type](model)


def _llama(model: Any) -> Network:
    body, config = model.model, model.config
    embedding, head_size = body.embed_tokens, body.layers[0].self_attn.head_dim
    return Network(
        embed=lambda tokens, _: embedding(tokens),
        rotary=body.rotary_emb,
        layers=[_llama_layer(index, block) for index, block in _pop_layers(body.layers)],
        final_norm=body.norm,
        lm_head=LMHead(model.lm_head.weight),
        heads=config.num_attention_heads,
        key_heads=config.num_key_value_heads,
        head_size=head_size,
        device=model.device,
        dtype=model.dtype,
    )


def _llama_layer(index: int, block: Any) -> Layer:
    attention, config = block.self_attn, block.self_attn.config
    gate, up = fuse_linears(block.mlp.gate_proj), fuse_linears(block.mlp.up_proj)
    activation = _activation(config.hidden_act, block.mlp.act_fn)
    gated = gate.silu if config.hidden_act == "silu" else lambda x: activation(gate(x))
    return Layer(
        index=index,
        attention_norm=_rms_norm(block.input_layernorm),
        query_key_value=fuse_linears(attention.q_proj, attention.k_proj, attention.v_proj),
        attention_output=fuse_linears(attention.o_proj),
        feed_forward_norm=_rms_norm(block.post_attention_layernorm),
        up_projection=lambda x: up.times(x, gated(x)),
        down_projection=fuse_linears(block.mlp.down_proj),
        scale=attention.scaling,
        window=getattr(config if config.model_type == "mistral" else attention, "sliding_window", None),
        head_norms=(attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else None,
    )


def _gpt(model: Any) -> Network:
    body, config = model.transformer, model.config
    words, places = body.wte, body.wpe
    return Network(
        embed=lambda tokens, positions: words(tokens) + places(positions),
        rotary=None,
        layers=[_gpt_layer(index, block, config) for index, block in _pop_layers(body.h)],
        final_norm=body.ln_f,
        lm_head=LMHead(model.lm_head.weight),
        heads=config.num_attention_heads,
        key_heads=config.num_attention_heads,
        head_size=config.hidden_size // config.num_attention_heads,
        device=model.device,
        dtype=model.dtype,
    )


def _gpt_layer(index: int, block: Any, config: Any) -> Layer:
    if config.model_type == "gpt_neo":
        attention = block.attn.attention
        inputs, output = (
            fuse_linears(attention.q_proj, attention.k_proj, attention.v_proj),
            fuse_linears(attention.out_proj),
        )
        # GPT-Neo was trained without the usual division by the root of the head size.
        scale, window = 1.0, config.window_size if attention.attention_type == "local" else None
    else:
        inputs, output = fuse_linears(block.attn.c_attn), fuse_linears(block.attn.c_proj)
        scale, window = block.attn.scaling, None
    up, down = fuse_linears(block.mlp.c_fc), fuse_linears(block.mlp.c_proj)
    activation = _activation(config.activation_function, block.mlp.act)
    return Layer(index, block.ln_1, inputs, output, block.ln_2, lambda x: activation(up(x)), down, scale, window)


def _activation(name: str, module: Transform) -> Transform:
    """Return torch's fused form of an activation if it has one, and otherwise the model's own module."""
    return partial(functional.gelu, approximate="tanh") if name == "gelu_new" else module


def _rms_norm(module: Any) -> Transform:
    weight, epsilon = module.weight, module.variance_epsilon
    if weight.device.type != "cpu" or weight.dtype == torch.float16:
        return partial(functional.rms_norm, normalized_shape=weight.shape, weight=weight, eps=epsilon)

    # On a CPU, torch's own version writes out the squares and two more copies. In float16, this one would overflow.
    def norm(x: Tensor) -> Tensor:
        length: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        return (x * length.square_().div_(len(weight)).add_(epsilon).rsqrt_()).mul_(weight)

    return norm


def _pop_layers(blocks: Any) -> Iterator[tuple[int, Any]]:
    for index in range(len(blocks)):
        yield index, blocks.pop(0)


_FAMILIES: dict[str, Callable[[Any], Network]] = {
    "llama": _llama,
    "mistral": _llama,
    "qwen2": _llama,
    "qwen3": _llama,
    "gpt2": _gpt,
    "gpt_neo": _gpt,
}
