"""Sorting, and what follows from an order."""

from __future__ import annotations

from typing import Literal

from firebrick.graph import DType, Shape, Size, sizes
from firebrick.ops.creation import as_tensor, full
from firebrick.ops.indexing import gather, ranked
from firebrick.ops.joining import constant_pad
from firebrick.ops.promotion import cast, result_type
from firebrick.ops.reductions import Rows
from firebrick.ops.registry import Value, operator
from firebrick.ops.shapes import axis, conform
from firebrick.ops.views import narrow, reshape, transpose
from firebrick.tensor import Expr, Tensor, apply, compute, lookup, require, where
from firebrick.tensor.forms import Sort


def _order(x: Tensor, dim: int, descending: bool = False) -> Tensor:
    keys = transpose(cast(ranked(x), x.dtype.computed_as), dim, -1)
    return transpose(Tensor(keys.shape, DType.int64, Sort(keys, descending)), dim, -1)


def _picked(x: Tensor, dim: int, indices: Tensor) -> tuple[Tensor, Tensor]:
    indices = indices if x.rank else reshape(indices, ())
    return gather(x, dim, indices), indices


@operator("aten.sort", "aten.sort.stable")
def sort(x: Tensor, dim: int, descending: bool, stable: bool | None = None) -> tuple[Tensor, Tensor]:
    return _picked(x, dim, _order(x, dim, descending))


@operator("aten.topk")
def topk(x: Tensor, k: Size, dim: int, largest: bool, sorted: bool) -> tuple[Tensor, Tensor]:
    order, d = _order(x, dim, largest), axis(dim, x.rank)
    require(sizes.within(k, order.shape[d] + 1), f"cannot take {k} of {order.shape[d]} elements")
    return _picked(x, d, narrow(order, d, 0, k))


@operator("aten.kthvalue")
def kthvalue(x: Tensor, k: Size, dim: int, keepdim: bool) -> list[Tensor]:
    rows, d = Rows.of(x, dim), axis(dim, x.rank)
    require(sizes.within(k - 1, rows.length), f"{rows.length} elements have no number {k}")
    return [rows.result(t, keepdim, t.dtype) for t in _picked(x, d, narrow(_order(x, d), d, k - 1, 1))]


@operator("aten.median.dim", skip_nan=False)
@operator("aten.nanmedian.dim", skip_nan=True)
def median_along(x: Tensor, dim: int, keepdim: bool, skip_nan: bool) -> list[Tensor]:
    """The lower median. NaN sorts last, so the first NaN follows the count of numbers."""
    rows, values = Rows.of(x, dim), cast(x, x.dtype.computed_as)
    numbers = rows.fold("add", lambda at: values[at].eq(values[at]).to(DType.int64))

    def place(at: Shape) -> Expr:
        middle = (numbers[at] - 1) / 2
        return middle if skip_nan else where(numbers[at] < rows.length, numbers[at], middle)

    indices = gather(_order(x, dim), dim, ranked(rows.each(place)))
    return [rows.result(t, keepdim, t.dtype) for t in _picked(x, dim, indices)]


@operator("aten.median", skip_nan=False)
@operator("aten.nanmedian", skip_nan=True)
def median(x: Tensor, skip_nan: bool) -> Tensor:
    if x.numel == 0 and x.dtype.is_float:
        return as_tensor(float("nan"), x.dtype)
    return median_along(reshape(x, (x.numel,)), 0, False, skip_nan)[0]


@operator("aten.searchsorted.Tensor", "aten.searchsorted.Scalar")
def searchsorted(
    sorted_sequence: Tensor,
    x: Value,
    out_int32: bool,
    right: bool,
    side: Literal["left", "right"] | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """A binary search, unrolled for the longest sequence in the range."""
    dtype = result_type(sorted_sequence, x)
    edges = gather(sorted_sequence, -1, sorter) if sorter else sorted_sequence
    edges, values = (cast(cast(t, dtype), dtype.computed_as) for t in (edges, as_tensor(x, dtype)))
    outer, length = edges.rank - 1, edges.shape[-1]
    if outer:
        values = conform(values, (*edges.shape[:-1], values.shape[-1]))
    # One spare edge keeps the reads inside when the sequence is empty.
    padded = constant_pad(edges, (1, 0), 0)

    def advanced(count: Tensor, stride: int) -> Tensor:
        def element(at: Shape) -> Expr:
            tried = apply("minimum", count[at] + stride, length)
            edge = padded[(*at[:outer], lookup(tried, length + 1, "searching"))]
            return where(
                edge > values[at] if right or side == "right" else edge >= values[at], count[at], tried
            )

        return compute(values.shape, element)

    counts = full(values.shape, 0)
    for bit in reversed(range(sizes.high(length).bit_length())):
        counts = advanced(counts, 1 << bit)
    return cast(counts, DType.int32 if out_int32 else DType.int64)


@operator("aten.bucketize.Tensor", "aten.bucketize.Scalar")
def bucketize(x: Value, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    return searchsorted(boundaries, x, out_int32, right)
