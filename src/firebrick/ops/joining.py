"""Operators that choose each element's source by its index: joins, padding, and writes to a slice."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from typing import Literal

from firebrick.graph import Shape, Size, sizes
from firebrick.ops.promotion import cast, promote
from firebrick.ops.registry import Scalar, operator
from firebrick.ops.shapes import axes, axis, conform, replaced, valid_shape
from firebrick.ops.views import diagonal, narrow, reshape, slice_range, unsqueeze, valid_index
from firebrick.tensor import Expr, Tensor, as_expr, choose, compute, require


@operator("aten.cat")
def cat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    require(len(tensors) > 0, "there is nothing to join")
    dtype = reduce(promote, (x.dtype for x in tensors))
    # Torch lets an empty vector join tensors of any rank.
    ranked = [x for x in tensors if x.shape != (0,)]
    if not ranked:
        return cast(tensors[0], dtype)
    first, d = ranked[0], axis(dim, ranked[0].rank)
    fitted = [conform(x, replaced(first.shape, d, x.shape[d])) for x in ranked]
    parts = [x for x in fitted if x.shape[d] != 0] or [first]
    if len(parts) == 1:
        return cast(parts[0], dtype)
    starts: list[Size] = list(accumulate((x.shape[d] for x in parts), initial=0))

    def element(at: Shape, low: int = 0, high: int = len(parts)) -> Expr:
        if high - low == 1:
            return parts[low][replaced(at, d, at[d] - starts[low])].to(dtype)
        middle = (low + high) // 2
        return choose(at[d] < starts[middle], element(at, low, middle), element(at, middle, high))

    return compute(replaced(first.shape, d, starts[-1]), element)


@operator("aten.stack")
def stack(tensors: Sequence[Tensor], dim: int) -> Tensor:
    return cat([unsqueeze(x, dim) for x in tensors], dim)


@operator("aten.roll")
def roll(x: Tensor, shifts: Shape, dims: Sequence[int]) -> Tensor:
    if not dims:
        return reshape(roll(reshape(x, (x.numel,)), shifts, [0]), x.shape)
    require(len(shifts) == len(dims), "each dimension to roll needs one shift")
    for shift, dim in zip(shifts, dims):
        d = axis(dim, x.rank)
        moved = shift % sizes.maximum(x.shape[d], 1)
        kept = x.shape[d] - moved
        x = cat([narrow(x, d, kept, moved), narrow(x, d, 0, kept)], d)
    return x


def _padded(x: Tensor, pad: Shape, element: Callable[[list[Size]], Expr]) -> Tensor:
    """A padded tensor, from its element at each index of `x`, which may lie outside."""
    require(len(pad) % 2 == 0 and len(pad) <= 2 * x.rank, f"{pad} cannot pad the shape {x.shape}")
    untouched = (0,) * (x.rank - len(pad) // 2)
    before, after = (*untouched, *pad[::2][::-1]), (*untouched, *pad[1::2][::-1])
    shape = valid_shape([a + n + b for a, n, b in zip(before, x.shape, after)])
    return compute(shape, lambda at: element([i - a for i, a in zip(at, before)]))


def read_or(x: Tensor, index: Sequence[Size], outside: Expr) -> Expr:
    """The element at an index, or another value if there is none."""
    inside = sizes.product(sizes.within(i, n) for i, n in zip(index, x.shape))
    return choose(inside, x[index], outside)


@operator("aten.constant_pad_nd")
def constant_pad(x: Tensor, pad: Shape, value: Scalar) -> Tensor:
    return _padded(x, pad, lambda index: read_or(x, index, as_expr(value, x.dtype)))


@operator(*(f"aten.reflection_pad{rank}d" for rank in (1, 2, 3)), mode="reflect")
@operator(*(f"aten.replication_pad{rank}d" for rank in (1, 2, 3)), mode="replicate")
def border_pad(x: Tensor, padding: Shape, mode: str) -> Tensor:
    for k, amount in enumerate(padding):
        n = x.shape[-1 - k // 2]
        fits = {"reflect": amount < n, "circular": amount <= n}.get(mode, 1)
        require((n > 0) * fits, f"{padding} is too much {mode} padding for the shape {x.shape}")

    def source(i: Size, n: Size) -> Size:
        if mode == "replicate":
            return sizes.minimum(sizes.maximum(i, 0), n - 1)
        if mode == "circular":
            return i + n * ((i < 0) - (i >= n))
        return sizes.minimum(sizes.maximum(i, -i), 2 * (n - 1) - i)

    return _padded(x, padding, lambda index: x[[source(i, n) for i, n in zip(index, x.shape)]])


@operator("aten.pad")
def pad(
    x: Tensor, pad: Shape, mode: Literal["constant", "reflect", "replicate", "circular"], value: Scalar | None
) -> Tensor:
    if mode == "constant":
        return constant_pad(x, pad, 0 if value is None else value)
    if mode == "circular":  # only what is left after cropping wraps round
        x = constant_pad(x, tuple(sizes.minimum(amount, 0) for amount in pad), 0)
        pad = tuple(sizes.maximum(amount, 0) for amount in pad)
    return border_pad(x, pad, mode)


@operator("aten.slice_scatter")
def slice_scatter(
    x: Tensor, src: Tensor, dim: int, start: Size | None, end: Size | None, step: Size
) -> Tensor:
    d = axis(dim, x.rank)
    first, length, step = slice_range(x.shape[d], start, end, step)
    new = conform(src, replaced(x.shape, d, length))

    def element(at: Shape) -> Expr:
        offset = at[d] - first
        written = sizes.within(offset, length * step) * sizes.zero(offset % step)
        return choose(written, new[replaced(at, d, offset // step)].to(x.dtype), x[at])

    return compute(x.shape, element)


@operator("aten.select_scatter")
def select_scatter(x: Tensor, src: Tensor, dim: int, index: Size) -> Tensor:
    d = axis(dim, x.rank)
    position, new = valid_index(index, x.shape[d]), conform(src, replaced(x.shape, d))
    return compute(
        x.shape, lambda at: choose(sizes.equal(at[d], position), new[replaced(at, d)].to(x.dtype), x[at])
    )


@operator("aten.diagonal_scatter")
def diagonal_scatter(x: Tensor, src: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    row, column = axes([dim1, dim2], x.rank)
    new = conform(src, diagonal(x, offset, dim1, dim2).shape)

    def element(at: Shape) -> Expr:
        index = [*(i for d, i in enumerate(at) if d not in (row, column)), at[row if offset > 0 else column]]
        return choose(sizes.equal(at[column] - at[row], offset), new[index].to(x.dtype), x[at])

    return compute(x.shape, element)
