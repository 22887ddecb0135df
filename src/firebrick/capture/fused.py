"""The fused operators on the fast path of torch's transformer layers, in terms of their parts.

A trace of the layers never takes that path, but a graph from Dynamo does. The names are the schemas'.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.nn import functional


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    if query is key is value:
        parts = functional.linear(query, qkv_weight, qkv_bias).chunk(3, -1)
    else:
        parts = tuple(map(functional.linear, (query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3)))
    depth = embed_dim // num_head
    q, k, v = (torch.unflatten(part, -1, (num_head, depth)).transpose(1, 2) for part in parts)
    hidden = None if mask is None else _hidden(mask, mask_type)
    if need_weights:
        scores = q @ k.mT / math.sqrt(depth)
        weights = (scores if hidden is None else scores.masked_fill(hidden, -math.inf)).softmax(-1)
        mixed, shown = weights @ v, weights.mean(1) if average_attn_weights else weights
    else:
        mixed, shown = _attention(q, k, v, hidden), None
    return functional.linear(mixed.transpose(1, 2).flatten(2), proj_weight, proj_bias), shown


def _hidden(mask: Tensor, mask_type: int | None) -> Tensor:
    """Any value but zero hides a key. A mask of type 1 has a row for each sequence, not for each query."""
    return (mask[:, None, None] if mask_type == 1 and mask.ndim == 2 else mask).bool()


def _attention(q: Tensor, k: Tensor, v: Tensor, hidden: Tensor | None) -> Tensor:
    """A query that sees no key gives NaN here, where torch's public function gives zero."""
    if hidden is None:
        return functional.scaled_dot_product_attention(q, k, v)
    mixed = functional.scaled_dot_product_attention(q, k, v, ~hidden)
    return mixed.masked_fill(hidden.all(-1, keepdim=True), math.nan)


def encoder_layer(
    src: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        return multi_head_attention(x, x, x, embed_dim, num_heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        wide = functional.linear(x, ffn_weight_1, ffn_bias_1)
        return functional.linear(functional.gelu(wide) if use_gelu else wide.relu(), ffn_weight_2, ffn_bias_2)

    x = src
    for block, weight, bias in (
        (attend, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        if norm_first:
            x = x + block(functional.layer_norm(x, (embed_dim,), weight, bias, eps))
        else:
            x = functional.layer_norm(x + block(x), (embed_dim,), weight, bias, eps)
    return x
