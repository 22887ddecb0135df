"""Operators that only move elements: each is a map whose body is one read."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from firebrick.graph import DType, Shape, Size, sizes
from firebrick.ops.registry import Unsupported, operator
from firebrick.ops.shapes import (
    axes,
    axis,
    broadcast,
    inserted,
    replaced,
    valid_shape,
)
from firebrick.tensor import Tensor, compute, constant, require


def _view(*names: str) -> list[str]:
    """The names of view overloads, and of their twins that copy."""
    return [f"aten.{spelled}" for name in names for spelled in (name, name.replace(".", "_copy.", 1))]


@operator("aten.clone", *_view("alias.default", "detach.default", "lift_fresh.default"))
def same(x: Tensor) -> Tensor:
    return x


@operator("aten.reshape")
def reshape(x: Tensor, shape: Shape) -> Tensor:
    shape = tuple(shape)
    if -1 in shape:
        shape = replaced(shape, shape.index(-1), x.numel // -sizes.product(shape))
    require(sizes.equal(x.numel, sizes.product(valid_shape(shape))), f"cannot view {x.shape} as {shape}")
    if shape == x.shape:
        return x
    if x.numel == 0:
        return compute(shape, lambda _: constant(0, x.dtype))
    # Dimensions mix only between the cuts at which both shapes have counted the same elements.
    counted = {sizes.product(x.shape[:d]): d for d in range(x.rank)}
    shared = {counted[n]: d for d in range(len(shape)) if (n := sizes.product(shape[:d])) in counted}
    cuts = [(0, 0), *shared.items(), (x.rank, len(shape))]

    def source(at: Shape) -> list[Size]:
        return [
            i
            for (old, new), (old_end, new_end) in pairwise(cuts)
            for i in sizes.unflatten(sizes.flatten(at[new:new_end], shape[new:new_end]), x.shape[old:old_end])
        ]

    return compute(shape, lambda at: x[source(at)])


@operator(*_view("view.default"), "aten._unsafe_view")
def view(x: Tensor, size: Shape) -> Tensor:
    return reshape(x, size)


@operator(*_view("view.dtype"))
def view_bits(x: Tensor, dtype: DType) -> Tensor:
    if dtype.itemsize != x.dtype.itemsize or any(t.is_half or t is DType.bool for t in (dtype, x.dtype)):
        raise Unsupported(f"{x.dtype} cannot be viewed as {dtype}")
    return compute(x.shape, lambda at: x[at].bitcast(dtype))


@operator(*_view("expand.default"))
def expand(x: Tensor, size: Shape, implicit: bool = False) -> Tensor:
    shape = valid_shape([x.shape[d - len(size)] if n == -1 else n for d, n in enumerate(size)])
    return x if shape == x.shape else compute(shape, broadcast(x, shape))


@operator(*_view("permute.default"))
def permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    order = axes(dims, x.rank)
    require(len(order) == x.rank, f"{tuple(dims)} is no order for {x.rank} dimensions")
    if order == tuple(range(x.rank)):
        return x
    return compute([x.shape[d] for d in order], lambda at: x[[at[order.index(d)] for d in range(x.rank)]])


@operator(*_view("transpose.int"))
@operator(*_view("t.default"), dim0=0, dim1=-1)
def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    a, b = axis(dim0, x.rank), axis(dim1, x.rank)
    return permute(x, [{a: b, b: a}.get(d, d) for d in range(x.rank)])


@operator(*_view("unsqueeze.default"))
def unsqueeze(x: Tensor, dim: int) -> Tensor:
    d = axis(dim, x.rank + 1)
    return compute(inserted(x.shape, d, 1), lambda at: x[replaced(at, d)])


@operator(*_view("squeeze.default", "squeeze.dim", "squeeze.dims"))
def squeeze(x: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    chosen = range(x.rank) if dim is None else axes([dim] if isinstance(dim, int) else dim, x.rank)
    dropped = [d for d in chosen if sizes.holds(sizes.equal(x.shape[d], 1))]
    for d in chosen:
        if d not in dropped:
            require(1 - sizes.equal(x.shape[d], 1), f"squeezing the shape {x.shape} would change its rank")
    return reshape(x, tuple(n for d, n in enumerate(x.shape) if d not in dropped))


def narrow(x: Tensor, d: int, start: Size, length: Size, step: Size = 1) -> Tensor:
    """Part of a dimension. The caller knows that it lies inside."""
    if start == 0 and step == 1 and length == x.shape[d]:
        return x
    return compute(replaced(x.shape, d, length), lambda at: x[replaced(at, d, start + at[d] * step)])


def from_front(index: Size, extent: Size) -> Size:
    return sizes.select(index < 0, index + extent, index)


def slice_range(extent: Size, start: Size | None, end: Size | None, step: Size) -> tuple[Size, Size, Size]:
    """The first index, the length and the step of a Python slice."""
    require(step > 0, "the step of a slice must be positive")

    def bound(index: Size) -> Size:
        return sizes.minimum(sizes.maximum(from_front(index, extent), 0), extent)

    first, last = 0 if start is None else bound(start), extent if end is None else bound(end)
    step = sizes.minimum(step, sizes.high(extent) + 1)  # a longer one takes the same, and may overflow
    return first, sizes.ceildiv(sizes.maximum(last - first, 0), step), step


@operator(*_view("slice.Tensor"))
def slice_(x: Tensor, dim: int, start: Size | None, end: Size | None, step: Size) -> Tensor:
    d = axis(dim, x.rank)
    return narrow(x, d, *slice_range(x.shape[d], start, end, step))


def valid_index(index: Size, extent: Size) -> Size:
    position = from_front(index, extent)
    require(sizes.within(position, extent), f"the index {index} is out of range for the size {extent}")
    return position


@operator(*_view("select.int"))
def select(x: Tensor, dim: int, index: Size) -> Tensor:
    d = axis(dim, x.rank)
    position = valid_index(index, x.shape[d])
    return compute(replaced(x.shape, d), lambda at: x[inserted(at, d, position)])


@operator(*_view("split_with_sizes.default"), "aten.unsafe_split_with_sizes")
def split_with_sizes(x: Tensor, split_sizes: Shape, dim: int) -> list[Tensor]:
    d = axis(dim, x.rank)
    total = sizes.total(valid_shape(split_sizes))
    require(sizes.equal(total, x.shape[d]), f"the parts {split_sizes} must add up to {x.shape[d]}")
    return [narrow(x, d, sizes.total(split_sizes[:k]), n) for k, n in enumerate(split_sizes)]


@operator("aten.flip")
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    chosen = axes(dims, x.rank)
    return compute(
        x.shape, lambda at: x[[x.shape[d] - 1 - i if d in chosen else i for d, i in enumerate(at)]]
    )


@operator("aten.repeat")
def repeat(x: Tensor, repeats: Shape) -> Tensor:
    extra = len(repeats) - x.rank
    require(extra >= 0, f"the shape {x.shape} needs a count for each dimension")
    shape = [n * count for n, count in zip((1,) * extra + x.shape, valid_shape(repeats))]
    return compute(shape, lambda at: x[[i % n for i, n in zip(at[extra:], x.shape)]])


@operator(*_view("diagonal.default"))
def diagonal(x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    row, column = axes([dim1, dim2], x.rank)
    starts = {row: max(-offset, 0), column: max(offset, 0)}
    length = sizes.maximum(sizes.minimum(*(x.shape[d] - start for d, start in starts.items())), 0)
    others = [d for d in range(x.rank) if d not in starts]
    return compute(
        [*(x.shape[d] for d in others), length],
        lambda at: x[[starts[d] + at[-1] if d in starts else at[others.index(d)] for d in range(x.rank)]],
    )


@operator(*_view("unfold.default"))
def unfold(x: Tensor, dimension: int, size: Size, step: Size) -> Tensor:
    if not x.rank:
        return select(unfold(unsqueeze(x, 0), dimension, size, step), 0, 0)
    d = axis(dimension, x.rank)
    require((size >= 0) * (size <= x.shape[d]) * (step > 0), f"no windows of {size} fit the shape {x.shape}")
    step = sizes.minimum(step, sizes.high(x.shape[d]) + 1)
    shape = (*replaced(x.shape, d, (x.shape[d] - size) // step + 1), size)
    return compute(shape, lambda at: x[replaced(at[:-1], d, at[d] * step + at[-1])])


def _blocks(x: Tensor, split: Shape, order: Sequence[int], joined: Shape) -> Tensor:
    """The last three dimensions split into five, reordered, and joined again."""
    batch = x.shape[:-3]
    moved = permute(reshape(x, (*batch, *split)), [*range(len(batch)), *(len(batch) + d for d in order)])
    return reshape(moved, (*batch, *joined))


@operator("aten.pixel_shuffle")
def pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    (channels, height, width), r = x.shape[-3:], upscale_factor
    kept = channels // (r * r)
    return _blocks(x, (kept, r, r, height, width), (0, 3, 1, 4, 2), (kept, height * r, width * r))


@operator("aten.pixel_unshuffle")
def pixel_unshuffle(x: Tensor, downscale_factor: int) -> Tensor:
    (channels, height, width), r = x.shape[-3:], downscale_factor
    rows, columns = height // r, width // r
    return _blocks(x, (channels, rows, r, columns, r), (0, 2, 4, 1, 3), (channels * r * r, rows, columns))
