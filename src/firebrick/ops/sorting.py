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


def _order(x: Tensor, dim: int, descending: bool = False, first: Size | None = None) -> Tensor:
    keys = transpose(cast(ranked(x), x.dtype.computed_as), dim, -1)
    count = keys.shape[-1] if first is None else first
    require(sizes.within(count, keys.shape[-1] + 1), f"cannot take {count} of {keys.shape[-1]} elements")
    return transpose(Tensor((*keys.shape[:-1], count), DType.int64, Sort(keys, descending)), dim, -1)


def _picked(x: Tensor, dim: int, indices: Tensor) -> tuple[Tensor, Tensor]:
    indices = indices if x.rank else reshape(indices, ())
    return gather(x, dim, indices), indices


@operator("aten.sort", "aten.sort.stable")
def sort(x: Tensor, dim: int, descending: bool, stable: bool | None = None) -> tuple[Tensor, Tensor]:
    return _picked(x, dim, _order(x, dim, descending))


@operator("aten.topk")
def topk(x: Tensor, k: Size, dim: int, largest: bool, sorted: bool) -> tuple[Tensor, Tensor]:
    return _picked(x, dim, _order(x, dim, largest, k))


@operator("aten.kthvalue")
def kthvalue(x: Tensor, k: Size, dim: int, keepdim: bool) -> list[Tensor]:
    rows, d = Rows.of(x, dim), axis(dim, x.rank)
    require(sizes.within(k - 1, rows.length), f"{rows.length} elements have no number {k}")
    return [
        rows.result(t, keepdim, t.dtype) for t in _picked(x, d, narrow(_order(x, d, first=k), d, k - 1, 1))
    ]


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
    """Torch's binary search, step for step, unrolled for the longest sequence in the range."""
    dtype = result_type(sorted_sequence, x)
    edges = gather(sorted_sequence, -1, sorter) if sorter else sorted_sequence
    edges, values = (cast(cast(t, dtype), dtype.computed_as) for t in (edges, as_tensor(x, dtype)))
    outer, length = edges.rank - 1, edges.shape[-1]
    if outer:
        values = conform(values, (*edges.shape[:-1], values.shape[-1]))
    # A spare edge at the end gives a search that has finished there something to read.
    padded, after_equal = constant_pad(edges, (0, 1), 0), right or side == "right"

    def halved(start: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
        def middle(at: Shape) -> Expr:
            return apply("shift_right", start[at] + end[at], 1)

        def lies_before(at: Shape) -> Expr:
            edge = padded[(*at[:outer], lookup(middle(at), length + 1, "searching"))]
            return start[at].eq(end[at]) | (edge > values[at] if after_equal else edge >= values[at])

        before = compute(values.shape, lies_before)
        return (
            compute(values.shape, lambda at: where(before[at], start[at], middle(at) + 1)),
            compute(values.shape, lambda at: where(before[at], middle(at), end[at])),
        )

    bounds = full(values.shape, 0), full(values.shape, length)
    for _ in range(sizes.high(length).bit_length()):
        bounds = halved(*bounds)
    return cast(bounds[0], DType.int32 if out_int32 else DType.int64)


@operator("aten.bucketize.Tensor", "aten.bucketize.Scalar")
def bucketize(x: Value, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    return searchsorted(boundaries, x, out_int32, right)
