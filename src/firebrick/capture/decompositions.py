"""Which operators torch rewrites into simpler ones while a model is captured."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._export.utils import _collect_all_valid_cia_ops_for_aten_namespace, _get_decomp_for_cia

from firebrick.errors import CompileError
from firebrick.ops.registry import OPERATORS

aten = torch.ops.aten

# Pinned here, not taken from torch's default table, which changes between releases and holds rewrites
# that are unfaithful to eager.
DECOMPOSED = """
    _chunk_cat _euclidean_dist _unsafe_masked_index _unsafe_masked_index_put_accumulate addr
    affine_grid_generator aminmax binary_cross_entropy binary_cross_entropy_with_logits block_diag
    channel_shuffle count_nonzero deg2rad diag_embed dist heaviside huber_loss index_fill isin
    linalg_cross logaddexp logaddexp2 logit logspace max_unpool2d max_unpool3d mse_loss
    multi_margin_loss multilabel_margin_loss_forward mvlgamma nan_to_num nansum nll_loss2d_forward
    nll_loss_forward norm rad2deg renorm rot90 sinc smooth_l1_loss soft_margin_loss special_entr
    special_xlog1py split take trace unsafe_split vdot xlogy
""".split()  # noqa: SIM905


def decomposition_table() -> dict[torch._ops.OperatorBase, Callable[..., Any]]:
    """The table for `run_decompositions`. An operator that has a lowering is kept whole."""
    return {op: rewrite for op, rewrite in _rewrites().items() if str(op) not in OPERATORS}


@cache
def _rewrites() -> dict[torch._ops.OperatorBase, Callable[..., Any]]:
    # A composite operator is defined by its parts, so eager runs those too.
    composites = {op: _get_decomp_for_cia(op) for op in _collect_all_valid_cia_ops_for_aten_namespace()}
    pinned = get_decompositions([getattr(aten, name) for name in DECOMPOSED])
    # These depend on what only a trace knows: a count of results, or a tensor's strides.
    own = {
        **dict.fromkeys([aten.unbind.int, aten.unbind_copy.int], _unbind),
        **dict.fromkeys([aten.as_strided.default, aten.as_strided_copy.default], _as_strided),
        aten.as_strided_scatter.default: _as_strided_scatter,
    }
    return composites | pinned | own


def _unbind(x: torch.Tensor, dim: int = 0) -> list[torch.Tensor]:
    return [x.select(dim, i) for i in range(x.shape[dim])]


def _memory_order(x: torch.Tensor) -> list[int]:
    order = sorted(range(x.ndim), key=x.stride, reverse=True)
    if not x.permute(order).is_contiguous():
        raise CompileError(
            "`as_strided` needs a tensor with no gaps or overlaps. Call `.contiguous()` first."
        )
    return order


def _positions(
    x: torch.Tensor, size: Sequence[int], stride: Sequence[int], offset: int | None
) -> torch.Tensor:
    """Where a view's elements lie among those of `x`, in memory order. One outside is out of range."""
    positions = torch.full((), 0 if offset is None else offset - x.storage_offset(), dtype=torch.int64)
    for extent, step in zip(size, stride):
        positions = positions.unsqueeze(-1) + torch.arange(extent) * step
    return positions.masked_fill(positions < 0, x.numel())


def _as_strided(
    x: torch.Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> torch.Tensor:
    return x.permute(_memory_order(x)).view(-1)[_positions(x, size, stride, storage_offset)]


def _as_strided_scatter(
    x: torch.Tensor,
    src: torch.Tensor,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None = None,
) -> torch.Tensor:
    order = _memory_order(x)
    memory = x.permute(order)
    written = memory.view(-1).index_put((_positions(x, size, stride, storage_offset),), src)
    return written.view(memory.shape).permute([order.index(d) for d in range(x.ndim)])
