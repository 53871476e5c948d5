"""Attention kernels, and the choice of the fastest for the device and the precision."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

QUERY_BLOCK = 128
PART_BLOCK = 32
HAS_AMX = bool(torch.cpu.get_capabilities().get("amx_tile"))
"""With Intel's matrix unit, torch's fused kernel is the faster one in bfloat16 too."""


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Attend with tensors of shape [texts, heads, tokens, head size]. Keys and values may have fewer heads."""
    if not queries.is_cpu:
        return attend_with_repeated_heads(queries, keys, values, mask, scale)
    if _bfloat16_will_do(queries, scale) and not HAS_AMX:
        return eager_attention(queries, keys, values, mask, scale)
    return scaled_dot_product_attention(queries, keys, values, mask, scale=scale, enable_gqa=True)


def _bfloat16_will_do(queries: Tensor, scale: float) -> bool:
    """Unscaled scores, as in GPT-Neo, are too large to be rounded to bfloat16."""
    return queries.dtype == torch.bfloat16 and scale < 1


def attend_with_repeated_heads(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Give each query head its own keys and values. On CUDA, no fused kernel takes both a mask and shared heads."""
    if (group := queries.shape[1] // keys.shape[1]) > 1:
        keys, values = keys.repeat_interleave(group, 1), values.repeat_interleave(group, 1)
    return scaled_dot_product_attention(queries, keys, values, mask, scale=scale)


def attend_causally(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Attend with queries at the last positions of the keys. On a CPU, each block of them skips the keys after it."""
    if not queries.is_cpu or queries.shape[2] <= QUERY_BLOCK:
        return attend(queries, keys, values, mask, scale)
    parts, end = [], keys.shape[2] - queries.shape[2]
    for asking, seen in zip(queries.split(QUERY_BLOCK, 2), mask.split(QUERY_BLOCK, -2), strict=True):
        end += asking.shape[2]
        parts.append(attend(asking, keys[:, :, :end], values[:, :, :end], seen[..., :end], scale))
    return torch.cat(parts, 2)


def attend_to_part(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """Attend to some of the keys, with tensors of shape [heads, tokens, head size].

    Each result is float32, with one more entry, by which `join_parts` weighs it: the log of its softmax's divisor.
    """
    dtype = torch.bfloat16 if _bfloat16_will_do(queries, scale) else torch.float32
    keys, values, parts = keys.to(dtype).mT, values.to(dtype), []
    block = PART_BLOCK if queries.is_cpu else 16 * PART_BLOCK
    for start in range(0, queries.shape[1], block):
        asking = queries[:, start : start + block].to(dtype) * scale
        scores = torch.bmm(asking.reshape(len(keys), -1, keys.shape[1]), keys)
        if mask is not None:
            # A query whose window holds none of these keys gets no weight from them, and no division by zero.
            scores.view(*asking.shape[:2], -1).add_(mask[start : start + block]).clamp_(min=-1e30)
        weights = scores.softmax(-1)
        log_divisor = scores.amax(-1, keepdim=True).float() - weights.amax(-1, keepdim=True).float().log()
        parts.append(torch.cat([torch.bmm(weights, values).float(), log_divisor], -1).view(*asking.shape[:2], -1))
    return torch.cat(parts, 1)


def join_parts(first: Tensor, second: Tensor) -> Tensor:
    """Return what attending to both parts' keys at once would give."""
    return first[..., :-1].lerp(second[..., :-1], (second[..., -1:] - first[..., -1:]).sigmoid())


def eager_attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Attend by two matrix products, which in bfloat16 on an AMD CPU is twice as fast as torch's fused kernel."""
    grouped = (queries * scale).reshape(len(keys) * keys.shape[1], -1, keys.shape[3])
    scores = torch.bmm(grouped, keys.flatten(0, 1).mT)
    scores.view(*queries.shape[:3], -1).add_(mask)
    return torch.bmm(scores.softmax(-1), values.flatten(0, 1)).view(queries.shape)
