"""Sums, means and maxima over bags of embeddings."""

from __future__ import annotations

from typing import Any, Literal

from firebrick.graph import DType
from firebrick.ops.arithmetic import mul
from firebrick.ops.creation import arange, full
from firebrick.ops.indexing import embedding
from firebrick.ops.promotion import cast, widened
from firebrick.ops.registry import operator
from firebrick.ops.scattering import Reduction, index_reduce
from firebrick.ops.shapes import conform, require_rank
from firebrick.ops.sorting import searchsorted
from firebrick.ops.views import from_front, narrow, unsqueeze
from firebrick.tensor import Tensor, compute, require, where

_MODES: list[Reduction] = ["sum", "mean", "amax"]


@operator("aten.embedding_bag", "aten.embedding_bag.padding_idx")
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    mode: Literal[0, 1, 2],
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
    **_gradient_options: Any,
) -> list[Tensor]:
    """The last three results serve only the backward pass, and are empty."""
    require_rank(indices, 1)
    require_rank(offsets, 1)
    rows, bags = widened(embedding(weight, indices)), offsets.shape[0] - include_last_offset
    require(bags >= 0, "the last offset is missing")
    if per_sample_weights:
        rows = mul(rows, unsqueeze(conform(per_sample_weights, indices.shape), 1))
    # Bags count from 1 here. Padding goes to bag 0, and whatever follows the last offset to a spare one.
    owners = searchsorted(offsets, arange(indices.shape[0]), out_int32=False, right=True)
    if padding_idx is not None:
        padding, unpadded = from_front(padding_idx, weight.shape[0]), owners
        owners = compute(indices.shape, lambda at: where(indices[at].eq(padding), 0, unpadded[at]))
    empty = full((bags + 2, weight.shape[1]), 0, rows.dtype)
    result = narrow(index_reduce(empty, 0, owners, rows, _MODES[mode], include_self=False), 0, 1, bags)
    return [cast(result, weight.dtype), *[full((0,), 0, DType.int64)] * 3]
