"""Sampling an image or a volume at coordinates that come from data."""

from __future__ import annotations

from typing import Literal

from firebrick.graph import DType, Shape, Size, sizes
from firebrick.ops.promotion import cast, widened
from firebrick.ops.registry import operator
from firebrick.ops.resampling import cubic_weights, weighted
from firebrick.ops.shapes import conform, require_rank
from firebrick.ops.unary import clamped
from firebrick.tensor import Expr, Tensor, apply, as_expr, compute, constant, lookup, require, where

# Torch's numbers for the modes.
LINEAR, NEAREST, CUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)


def _padded(coordinate: Expr, n: Size, mode: int, align_corners: bool) -> Expr:
    if mode == REFLECTION:
        edge = 0 if align_corners else -0.5
        period = as_expr(2 * (n - align_corners), coordinate.dtype)
        folded = apply("fmod", abs(coordinate - edge), period)
        coordinate = where(period.eq(0), 0, apply("minimum", folded, period - folded) + edge)
    return coordinate if mode == ZEROS else clamped(coordinate, 0, n - 1)


def _taps(unit: Expr, n: Size, method: int, padding: int, align_corners: bool) -> list[tuple[Expr, Expr]]:
    """The places and weights along one dimension, for a coordinate that runs from -1 to 1."""
    scaled = (unit + 1) * (as_expr(n - align_corners, unit.dtype) * 0.5)
    coordinate = scaled if align_corners else scaled - 0.5
    if method != CUBIC:
        coordinate = _padded(coordinate, n, padding, align_corners)
    before = apply("floor", coordinate)
    if method == NEAREST:
        return [(apply("round", coordinate), constant(1, unit.dtype))]
    if method == LINEAR:
        return [(before, 1 - (coordinate - before)), (before + 1, coordinate - before)]
    weights = cubic_weights(coordinate - before)
    return [(_padded(before + (k - 1), n, padding, align_corners), w) for k, w in enumerate(weights)]


@operator("aten.grid_sampler", "aten.grid_sampler_2d", "aten.grid_sampler_3d")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    interpolation_mode: Literal[0, 1, 2],
    padding_mode: Literal[0, 1, 2],
    align_corners: bool,
) -> Tensor:
    require_rank(x, 4, 5)
    require_rank(grid, x.rank)
    values, space, points = widened(x), x.shape[2:], (x.shape[0], *grid.shape[1:-1])
    require(sizes.product(n > 0 for n in space), f"the shape {x.shape} has nothing to sample")
    units = cast(conform(grid, (*points, len(space))), values.dtype)

    def tables(d: int, k: int) -> tuple[Tensor, Tensor]:
        """For each point, the place of one tap, or -1 if that is outside, and its weight."""

        def tap(at: Shape) -> tuple[Expr, Expr]:
            unit = units[(*at, len(space) - 1 - d)]
            place, weight = _taps(unit, space[d], interpolation_mode, padding_mode, align_corners)[k]
            return where((place >= 0) & (place < space[d]), place, -1).to(DType.int64), weight

        return compute(points, lambda at: tap(at)[0]), compute(points, lambda at: tap(at)[1])

    count = {NEAREST: 1, LINEAR: 2, CUBIC: 4}[interpolation_mode]
    taps = [[tables(d, k) for k in range(count)] for d in range(len(space))]

    def sampled(at: Shape, index: Shape = ()) -> Expr:
        d, point = len(index), (at[0], *at[2:])
        if d == len(space):
            return values[(*at[:2], *index)]

        def along(place: Expr) -> Expr:
            inside = lookup(clamped(place, 0, space[d] - 1), space[d], "sampling a grid")
            return where(place < 0, 0, sampled(at, (*index, inside)))

        return weighted((along(places[point]), weights[point]) for places, weights in taps[d])

    return compute((*x.shape[:2], *points[1:]), lambda at: sampled(at).to(x.dtype))
