"""Writes at indices that come from data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from firebrick.graph import DType, Shape, sizes
from firebrick.ops.arithmetic import div, masked_fill, mul
from firebrick.ops.creation import as_tensor, full, full_like
from firebrick.ops.indexing import (
    Selection,
    checked,
    ranked,
    select_advanced,
    select_elements,
    select_slices,
    wrapped,
)
from firebrick.ops.joining import constant_pad
from firebrick.ops.promotion import cast, pointwise, widened
from firebrick.ops.reductions import extreme, scan
from firebrick.ops.registry import Scalar, Value, operator
from firebrick.ops.shapes import broadcast, broadcast_shape, conform, replaced, require_rank
from firebrick.ops.views import expand, reshape
from firebrick.tensor import Expr, Tensor, apply, as_expr, choose, compute, constant, lookup, require, where
from firebrick.tensor.expr import Combine, neutral
from firebrick.tensor.forms import Scatter

Reduction = Literal["add", "sum", "multiply", "prod", "mean", "amax", "amin"]

# Slices of this many elements are worth a test each, to be written in vectors.
LARGE_SLICE = 64

_COMBINES: dict[str, Combine] = {
    **dict.fromkeys(("add", "sum", "mean"), "add"),
    **dict.fromkeys(("multiply", "prod"), "mul"),
    "amax": "maximum",
    "amin": "minimum",
}


def scattered(x: Tensor, selection: Selection, values: Tensor, combine: Combine | None = None) -> Tensor:
    """`x` with the selected elements replaced by the values, or combined with them."""
    shape, target = selection
    positions = compute(shape, lambda at: as_expr(sizes.flatten(target(at), x.shape), DType.int64))
    dtype = x.dtype.computed_as
    form = Scatter(cast(x, dtype), positions, expand(cast(cast(values, x.dtype), dtype), shape), combine)
    return cast(Tensor(x.shape, dtype, form), x.dtype)


def _with_slices(x: Tensor, d: int, index: Tensor, slices: Tensor) -> Tensor:
    """Only the slices' numbers are scattered. The result is then a map, which fuses and vectorises."""
    numbers = compute(index.shape, lambda at: as_expr(at[0] + 1, DType.int64))
    unowned = full((x.shape[d],), 0)
    owners = scattered(unowned, select_advanced(unowned, [index]), numbers)

    def element(at: Shape) -> Expr:
        owner = lookup(owners[at[d]], index.numel + 1, "a slice") - 1
        return choose(owner >= 0, slices[replaced(at, d, owner)], x[at])

    return compute(x.shape, element)


def _reduced(
    x: Tensor, selection: Selection, values: Tensor, how: Reduction | None, include_self: bool
) -> Tensor:
    if how is None:
        return scattered(x, selection, values)
    combine = _COMBINES[how]
    if not include_self:
        x = scattered(x, selection, compute((), lambda _: neutral(combine, x.dtype)))
    result = scattered(x, selection, values, combine)
    if how != "mean":
        return result
    counts = scattered(full_like(x, include_self), selection, full((), 1), "add")
    divisors = pointwise(lambda count: apply("maximum", count, 1), counts)
    return div(result, divisors, None if x.dtype.is_float else "floor")


@operator("aten.scatter.src", "aten.scatter.reduce", "aten.scatter_reduce.two")
@operator("aten.scatter_add", reduce="add")
def scatter(
    x: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: Reduction | None = None,
    include_self: bool = True,
) -> Tensor:
    if index.numel == 0:
        return x
    base, places, source = ranked(x), ranked(index), ranked(src)
    require_rank(source, places.rank)
    for needed, present in zip(places.shape, source.shape):
        require(needed <= present, f"indices of shape {index.shape} overhang the values {src.shape}")
    values = compute(places.shape, lambda at: source[at])
    return reshape(_reduced(base, select_elements(base, dim, places), values, reduce, include_self), x.shape)


@operator("aten.scatter.value", "aten.scatter.value_reduce")
def scatter_value(
    x: Tensor, dim: int, index: Tensor, value: Scalar, reduce: Reduction | None = None
) -> Tensor:
    return scatter(x, dim, index, full(index.shape, value, x.dtype), reduce)


@operator("aten.index_copy", "aten.index_reduce")
def index_reduce(
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: Reduction | None = None,
    include_self: bool = True,
) -> Tensor:
    selection = select_slices(ranked(x), dim, index)
    values = conform(ranked(source), selection[0])
    return reshape(_reduced(ranked(x), selection, values, reduce, include_self), x.shape)


@operator("aten.index_add")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Scalar) -> Tensor:
    return index_reduce(x, dim, index, source if alpha == 1 else mul(source, alpha), "add")


@operator("aten.index_put", "aten._unsafe_index_put")
def index_put(x: Tensor, indices: Sequence[Tensor | None], values: Value, accumulate: bool) -> Tensor:
    new = as_tensor(values, x.dtype)
    given = [(d, index) for d, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype is DType.bool and new.numel == 1 and not accumulate:
        d, mask = given[0]
        fitted = conform(mask, x.shape[d : d + mask.rank])
        return masked_fill(
            x, reshape(fitted, fitted.shape + (1,) * (x.rank - d - mask.rank)), reshape(new, ())
        )
    selection = select_advanced(x, indices)
    # Torch drops leading dimensions of size 1 from the values.
    new = reshape(new, new.shape[max(new.rank - len(selection[0]), 0) :])
    if len(given) == given[0][1].rank == 1 and not accumulate:
        d, index = given[0]
        if sizes.typical(sizes.product(replaced(x.shape, d))) >= LARGE_SLICE:
            return _with_slices(x, d, index, expand(cast(new, x.dtype), selection[0]))
    return scattered(x, selection, new, "add" if accumulate else None)


@operator("aten.put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    n, shape = x.numel, index.shape
    selection: Selection = shape, lambda at: (checked(wrapped(index[at], n), n, shape),)
    flat = scattered(reshape(x, (n,)), selection, reshape(source, shape), "add" if accumulate else None)
    return reshape(flat, x.shape)


@operator("aten.masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape = broadcast_shape(x.shape, mask.shape)
    chosen, old = expand(cast(mask, DType.bool), shape), broadcast(x, shape)
    counts = reshape(scan(cast(reshape(chosen, (-1,)), DType.int64), 0, "add"), shape)
    # One spare element in front gives the positions before the first chosen one something to read.
    supply = constant_pad(cast(reshape(source, (source.numel,)), x.dtype), (1, 0), 0)
    return compute(
        shape, lambda at: where(chosen[at], supply[checked(counts[at], supply.numel, shape)], old(at))
    )


@operator("aten.histc")
def histc(x: Tensor, bins: int, min: float, max: float) -> Tensor:
    require(bins > 0 and min <= max, f"there cannot be {bins} bins from {min} to {max}")
    values = widened(x)
    if min == max and x.numel != 0:  # then the data gives the range
        low, high = extreme(values, "minimum")[()], extreme(values, "maximum")[()]
    else:
        low, high = constant(min, values.dtype), constant(max, values.dtype)
    low, high = where(low.eq(high), low - 1, low), where(low.eq(high), high + 1, high)

    def position(at: Shape) -> Expr:
        place = apply("minimum", (values[at] - low) * bins / (high - low), bins - 1)
        return where((values[at] >= low) & (values[at] <= high), place, -1).to(DType.int64)

    form = Scatter(full((bins,), 0), compute(x.shape, position), full(x.shape, 1), "add")
    return cast(Tensor((bins,), DType.int64, form), x.dtype)
