"""Distances between all pairs of points."""

from __future__ import annotations

from firebrick.graph import DType, Shape
from firebrick.ops.arithmetic import sub
from firebrick.ops.reductions import vector_norm
from firebrick.ops.registry import operator
from firebrick.ops.shapes import conform, require_rank
from firebrick.ops.unary import sqrt
from firebrick.ops.views import unsqueeze
from firebrick.tensor import Expr, Tensor, apply, as_expr, compute, lookup


@operator("aten._cdist_forward")
def cdist(x1: Tensor, x2: Tensor, p: float, compute_mode: int | None = None) -> Tensor:
    others = conform(x2, (*x2.shape[:-1], x1.shape[-1]))
    return vector_norm(sub(unsqueeze(x1, -2), unsqueeze(others, -3)), p, [-1], False)


@operator("aten._pdist_forward")
def pdist(x: Tensor, p: float) -> Tensor:
    require_rank(x, 2)
    n, distances = x.shape[0], cdist(x, x, p)
    pairs = n * (n - 1) // 2

    def element(at: Shape) -> Expr:
        """Counted from the end, the rows above the diagonal hold 1, 2, 3... pairs."""
        back = as_expr(pairs - 1 - at[0], DType.float64)
        row = apply("floor", (sqrt(back * 8 + 1) - 1) * 0.5)
        column = back - row * (row + 1) * 0.5
        return distances[[lookup(n - 1 - i, n, "pairing points") for i in (row + 1, column)]]

    return compute([pairs], element)
