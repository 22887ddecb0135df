"""Rewrites of the operators whose meaning depends on what only a trace knows: sizes, or strides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from firebrick.errors import CompileError

aten = torch.ops.aten


def _squeeze(x: torch.Tensor, dim: int | Sequence[int] | None = None) -> Any:
    """Comparing each size with 1 guards the trace, so that another variant serves the other rank."""
    chosen = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    dims = sorted((d % x.ndim for d in chosen if x.ndim), reverse=True)
    if free_unbacked_symbols([x.shape[d] for d in dims]):
        return NotImplemented
    single = [d for d in dims if x.shape[d] == 1]
    for d in single:
        x = x.select(d, 0)
    return x if single else aten.alias(x)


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


TRACED: dict[torch._ops.OperatorBase, Callable[..., Any]] = {
    aten.as_strided.default: _as_strided,
    aten.as_strided_copy.default: _as_strided,
    aten.as_strided_scatter.default: _as_strided_scatter,
    aten.squeeze.default: _squeeze,
    aten.squeeze.dim: _squeeze,
    aten.squeeze.dims: _squeeze,
    aten.unbind.int: _unbind,
    aten.unbind_copy.int: _unbind,
}
