"""Composite operators whose code in torch fixes every size, written so that sizes stay symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def kron(input: Tensor, other: Tensor) -> Tensor:
    rank = max(input.ndim, other.ndim)
    a, b = (x[(None,) * (rank - x.ndim)] for x in (input, other))
    shape = [m * n for m, n in zip(a.shape, b.shape)]
    return (a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]).reshape(shape)


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return input.flatten().gather(0, indices.flatten())
    x, at = input.movedim(dim, -1), indices.movedim(dim, -1)
    rest = torch.broadcast_shapes(x.shape[:-1], at.shape[:-1])  # type: ignore[no-untyped-call]
    return x.expand(*rest, -1).gather(-1, at.expand(*rest, -1) % x.shape[-1]).movedim(-1, dim)


def gradient(
    input: Tensor, *, spacing: Any = None, dim: int | Sequence[int] | None = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    dims = range(input.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    spacings = spacing if isinstance(spacing, Sequence) else [1 if spacing is None else spacing] * len(dims)
    return tuple(
        _derivative(input.movedim(d, -1), each, edge_order).movedim(-1, d) for d, each in zip(dims, spacings)
    )


def _derivative(x: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Along the last dimension, from the parabola through three neighbours. `spacing` may be coordinates."""
    torch._check(x.shape[-1] > edge_order)
    x = x.to(torch.result_type(x, 1.0))
    if isinstance(spacing, Tensor) and spacing.ndim:
        steps = spacing[1:] - spacing[:-1]
        slopes = (x[..., 1:] - x[..., :-1]) / steps
        before, after = steps[:-1], steps[1:]
        middle = (slopes[..., :-1] * after + slopes[..., 1:] * before) / (before + after)
    else:
        slopes = (x[..., 1:] - x[..., :-1]) / spacing
        middle = (x[..., 2:] - x[..., :-2]) / spacing / 2
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:  # a chord's slope is the mean of the parabola's at its two ends
        first, last = 2 * first - middle[..., :1], 2 * last - middle[..., -1:]
    return torch.cat([first, middle, last], -1)
