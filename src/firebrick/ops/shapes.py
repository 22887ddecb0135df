"""Dimensions, broadcasting, and the checks on sizes that keep an operator's reads in bounds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from firebrick.graph import Shape, Size, sizes
from firebrick.ops.registry import Unsupported
from firebrick.tensor import Expr, Tensor, compute, require

T = TypeVar("T")

# Strides, paddings and window sizes stay below this, so that index arithmetic cannot overflow.
WINDOW_LIMIT = 2**24


def axis(dim: int, rank: int) -> int:
    """A dimension counted from the front. As in torch, a scalar has the dimensions 0 and -1."""
    count = max(rank, 1)
    require(-count <= dim < count, f"dimension {dim} is out of range for rank {rank}")
    return dim % count


def axes(dims: Sequence[int], rank: int) -> tuple[int, ...]:
    """Distinct dimensions counted from the front. Those of a scalar are dropped."""
    found = tuple(axis(dim, rank) for dim in dims)
    require(len(set(found)) == len(found), f"the dimensions {tuple(dims)} repeat")
    return found if rank else ()


def replaced(items: Sequence[T], position: int, *new: T) -> tuple[T, ...]:
    """The items, with any number of new ones in the place of one."""
    return (*items[:position], *new, *items[position + 1 :])


def inserted(items: Sequence[T], position: int, *new: T) -> tuple[T, ...]:
    return (*items[:position], *new, *items[position:])


def either(a: Size, b: Size) -> Size:
    return sizes.maximum(a, b)


def valid_shape(shape: Sequence[Size]) -> Shape:
    for extent in shape:
        require(extent >= 0, f"the shape {tuple(shape)} has a negative size")
    return tuple(shape)


def static(size: Size, what: str) -> int:
    if sizes.low(size) != sizes.high(size):
        raise Unsupported(f"{what} must not vary between calls, but is {size}")
    return sizes.low(size)


def require_rank(x: Tensor, *ranks: int) -> None:
    require(x.rank in ranks, f"the shape {x.shape} must have {' or '.join(map(str, ranks))} dimensions")


def per_axis(values: Sequence[int], rank: int, what: str, least: int = 1) -> tuple[int, ...]:
    """A window's setting for each spatial dimension. A single value serves them all."""
    require(len(values) in (1, rank), f"{what} must have 1 or {rank} values, not {len(values)}")
    require(all(least <= value < WINDOW_LIMIT for value in values), f"{what} cannot be {tuple(values)}")
    return tuple(values) * (rank // len(values))


def conform(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """`x`, which must have this shape, with its sizes spelled the same way."""
    message = f"the shape {x.shape} must be {tuple(shape)}"
    require(x.rank == len(shape), message)
    for actual, wanted in zip(x.shape, shape):
        require(sizes.equal(actual, wanted), message)
    return x if x.shape == tuple(shape) else compute(shape, lambda at: x[at])


def _broadcast_size(a: Size, b: Size) -> Size:
    if a == b or b == 1:
        return a
    if sizes.holds(sizes.equal(a, 1)) or isinstance(b, int):
        return b
    a_stretches, b_stretches = sizes.equal(a, 1), sizes.equal(b, 1)
    if a_stretches == 0 or b_stretches == 0:
        return a if a_stretches == 0 else b
    return sizes.maximum(a, b) if sizes.holds((a > 0) * (b > 0)) else sizes.select(a_stretches, b, a)


def broadcast_shape(*shapes: Sequence[Size]) -> Shape:
    """The shape that these broadcast to. `broadcast` checks that each one does."""
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for d in range(-len(shape), 0):
            result[d] = _broadcast_size(result[d], shape[d])
    return tuple(result)


def broadcast(x: Tensor, shape: Sequence[Size]) -> Callable[[Shape], Expr]:
    """Reads `x` at the indices of a shape that it broadcasts to."""
    message = f"the shape {x.shape} cannot be broadcast to {tuple(shape)}"
    extra = len(shape) - x.rank
    require(extra >= 0, message)
    steps = []
    for extent, target in zip(x.shape, shape[extra:]):
        agrees, single = sizes.equal(extent, target), sizes.equal(extent, 1)
        require(either(agrees, single), message)
        steps.append(1 if sizes.holds(agrees) else 1 - single)
    return lambda at: x[[i * step for i, step in zip(at[extra:], steps)]]
