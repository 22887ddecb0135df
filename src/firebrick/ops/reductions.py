"""Reductions and running reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from firebrick.graph import DType, Shape, Size, sizes
from firebrick.ops.arithmetic import power
from firebrick.ops.promotion import cast, float_type, widened
from firebrick.ops.registry import operator
from firebrick.ops.shapes import axes, axis, replaced
from firebrick.ops.unary import exp, log, log1p, sqrt
from firebrick.ops.views import reshape, transpose
from firebrick.tensor import Expr, Tensor, apply, as_expr, choose, compute, constant, reduce, require, where
from firebrick.tensor.expr import Combine
from firebrick.tensor.forms import Scan


@dataclass(frozen=True)
class Rows:
    """A shape, split into the rows that a reduction turns into one element each.

    A tensor with one element per row keeps the reduced dimensions, so any index of the shape can read it.
    """

    shape: Shape
    dims: tuple[int, ...]

    @staticmethod
    def of(x: Tensor, dim: int | Sequence[int] | None) -> Rows:
        """No dimensions at all means every one."""
        dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
        return Rows(x.shape, tuple(sorted(axes(dims, x.rank))))

    @property
    def extents(self) -> Shape:
        return tuple(self.shape[d] for d in self.dims)

    @property
    def length(self) -> Size:
        return sizes.product(self.extents)

    def each(self, element: Callable[[Shape], Expr]) -> Tensor:
        return compute([1 if d in self.dims else n for d, n in enumerate(self.shape)], element)

    def fold(self, combine: Combine, element: Callable[[Shape], Expr]) -> Tensor:
        def joined(row: Shape, inside: Shape) -> Shape:
            return tuple(inside[self.dims.index(d)] if d in self.dims else i for d, i in enumerate(row))

        return self.each(lambda row: reduce(combine, self.extents, lambda at: element(joined(row, at))))

    def mean(self, element: Callable[[Shape], Expr]) -> Tensor:
        total = self.fold("add", element)
        return self.each(lambda at: total[at] / self.length)

    def moments(self, x: Tensor, correction: float = 0) -> tuple[Tensor, Tensor]:
        """The mean and the variance, in two passes, since a mean of squares cancels badly."""
        mean = self.mean(lambda at: x[at])
        squares = self.fold("add", lambda at: (x[at] - mean[at]) * (x[at] - mean[at]))
        count = as_expr(self.length, x.dtype)
        freedom = apply("maximum", count - correction, 0) if correction else count
        return mean, self.each(lambda at: squares[at] / freedom)

    def result(self, x: Tensor, keepdim: bool, dtype: DType) -> Tensor:
        shape = x.shape if keepdim else tuple(n for d, n in enumerate(x.shape) if d not in self.dims)
        return reshape(cast(x, dtype), shape)


def _accumulated(x: Tensor, dtype: DType | None) -> tuple[Tensor, DType]:
    """The terms of a sum or a product, and the type of its result."""
    result = dtype or (x.dtype if x.dtype.is_float else DType.int64)
    return cast(cast(x, result), result.computed_as), result


@operator("aten.sum", "aten.sum.dim_IntList", combine="add")
@operator("aten.prod", "aten.prod.dim_int", combine="mul")
def total(
    x: Tensor,
    combine: Combine,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    rows, (terms, result) = Rows.of(x, dim), _accumulated(x, dtype)
    return rows.result(rows.fold(combine, lambda at: terms[at]), keepdim, result)


@operator("aten.mean", "aten.mean.dim")
def mean(
    x: Tensor, dim: Sequence[int] | None = None, keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    rows, result = Rows.of(x, dim), dtype or x.dtype
    terms = widened(cast(x, result.computed_as))
    return rows.result(rows.mean(lambda at: terms[at]), keepdim, result)


def _extremes(x: Tensor, rows: Rows, combine: Combine) -> Tensor:
    require(rows.length > 0, f"an empty dimension of the shape {x.shape} has no {combine}")
    return rows.fold(combine, lambda at: x[at].to(x.dtype.computed_as))


@operator("aten.amax", "aten.max", combine="maximum")
@operator("aten.amin", "aten.min", combine="minimum")
def extreme(x: Tensor, combine: Combine, dim: Sequence[int] = (), keepdim: bool = False) -> Tensor:
    rows = Rows.of(x, dim)
    return rows.result(_extremes(x, rows, combine), keepdim, x.dtype)


def attains(value: Expr, best: Expr) -> Expr:
    """Whether a value is the extreme of its row. Any NaN is."""
    return value.eq(best) | value.ne(value)


@operator("aten.max.dim", combine="maximum")
@operator("aten.min.dim", combine="minimum")
def extreme_and_index(x: Tensor, combine: Combine, dim: int | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    rows = Rows.of(x, dim)
    best = _extremes(x, rows, combine)

    def candidate(at: Shape) -> Expr:
        position = as_expr(sizes.flatten([at[d] for d in rows.dims], rows.extents), DType.int64)
        return where(attains(x[at].to(best.dtype), best[at]), position, rows.length - 1)

    first = rows.fold("minimum", candidate)
    return rows.result(best, keepdim, x.dtype), rows.result(first, keepdim, DType.int64)


@operator("aten.argmax", combine="maximum")
@operator("aten.argmin", combine="minimum")
def extreme_index(x: Tensor, combine: Combine, dim: int | None, keepdim: bool) -> Tensor:
    return extreme_and_index(x, combine, dim, keepdim)[1]


@operator("aten.any", "aten.any.dim", "aten.any.dims", combine="maximum")
@operator("aten.all", "aten.all.dim", "aten.all.dims", combine="minimum")
def truth(
    x: Tensor, combine: Combine, dim: int | Sequence[int] | None = None, keepdim: bool = False
) -> Tensor:
    rows = Rows(x.shape, ()) if dim == () else Rows.of(x, dim)
    found = rows.fold(combine, lambda at: x[at].to(DType.bool))
    return rows.result(found, keepdim, DType.uint8 if x.dtype is DType.uint8 else DType.bool)


@operator("aten.var_mean.correction", root=False)
@operator("aten.std_mean.correction", root=True)
def spread_and_mean(
    x: Tensor, dim: Sequence[int] | None, correction: float | None, keepdim: bool, root: bool
) -> tuple[Tensor, Tensor]:
    rows = Rows.of(x, dim)
    average, variance = rows.moments(widened(x), 1 if correction is None else correction)
    result = rows.each(lambda at: sqrt(variance[at])) if root else variance
    return rows.result(result, keepdim, x.dtype), rows.result(average, keepdim, x.dtype)


@operator("aten.var.correction", root=False)
@operator("aten.std.correction", root=True)
def spread(
    x: Tensor, dim: Sequence[int] | None, correction: float | None, keepdim: bool, root: bool
) -> Tensor:
    return spread_and_mean(x, dim, correction, keepdim, root)[0]


@operator("aten.logsumexp")
def logsumexp(x: Tensor, dim: Sequence[int], keepdim: bool) -> Tensor:
    rows, values = Rows.of(x, dim), cast(x, float_type(x).computed_as)
    peak = rows.fold("maximum", lambda at: values[at])
    shift = rows.each(lambda at: where(abs(peak[at]).eq(math.inf), 0, peak[at]))
    sums = rows.fold("add", lambda at: exp(values[at] - shift[at]))
    return rows.result(rows.each(lambda at: log(sums[at]) + shift[at]), keepdim, float_type(x))


@operator("aten.linalg_vector_norm")
def vector_norm(
    x: Tensor, ord: float, dim: Sequence[int] | None, keepdim: bool, dtype: DType | None = None
) -> Tensor:
    rows, result = Rows.of(x, dim), dtype or x.dtype
    values = widened(cast(x, result))
    if math.isinf(ord):
        norms = rows.fold("maximum" if ord > 0 else "minimum", lambda at: abs(values[at]))
    elif ord == 0:
        norms = rows.fold("add", lambda at: values[at].ne(0).to(values.dtype))
    else:
        sums = rows.fold("add", lambda at: power(abs(values[at]), constant(ord, values.dtype)))
        norms = rows.each(lambda at: power(sums[at], constant(1 / ord, values.dtype)))
    return rows.result(norms, keepdim, result)


def scan(x: Tensor, dim: int, combine: Combine) -> Tensor:
    """The running combination along a dimension."""
    d = axis(dim, x.rank)
    if not x.rank:
        return x
    source = transpose(x, d, -1)
    return transpose(Tensor(source.shape, source.dtype, Scan(source, combine)), d, -1)


@operator("aten.cumsum", combine="add")
@operator("aten.cumprod", combine="mul")
def running_total(x: Tensor, dim: int, combine: Combine, dtype: DType | None = None) -> Tensor:
    terms, result = _accumulated(x, dtype)
    # Torch keeps a float32 total in float64. Over an audio signal's phase, the difference can be heard.
    return cast(scan(cast(terms, DType.float64) if result is DType.float32 else terms, dim, combine), result)


@operator("aten.cummax", combine="maximum")
@operator("aten.cummin", combine="minimum")
def running_extreme(x: Tensor, dim: int, combine: Combine) -> tuple[Tensor, Tensor]:
    values, d = cast(x, x.dtype.computed_as), axis(dim, x.rank)
    best = scan(values, d, combine)
    records = compute(
        x.shape, lambda at: where(attains(values[at], best[at]), as_expr(at[d] if at else 0, DType.int64), 0)
    )
    return cast(best, x.dtype), scan(records, d, "maximum")


@operator("aten.logcumsumexp")
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """By doubling, since one shift for the whole row would let its early sums underflow."""
    d, result = axis(dim, x.rank), widened(x)

    def doubled(sums: Tensor, reach: int) -> Tensor:
        def element(at: Shape) -> Expr:
            a, b = sums[replaced(at, d, at[d] - reach)], sums[at]
            gap = where(a.eq(b), 0, abs(a - b))
            return choose(at[d] >= reach, apply("maximum", a, b) + log1p(exp(-gap)), b)

        return compute(x.shape, element)

    for bit in range((sizes.high(Rows.of(x, d).length) - 1).bit_length()):
        result = doubled(result, 1 << bit)
    return cast(result, x.dtype)
