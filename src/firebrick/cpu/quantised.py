"""Matmul on scaled 16-bit integers with 32-bit sums, for `precision="half"`.

Each row and each column is scaled by its length, so by the Cauchy-Schwarz inequality no sum can overflow.
That keeps more digits than bfloat16 at the same rate, and AVX2 has the instruction too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from firebrick.cpu.direct import Direct, direct_block
from firebrick.cpu.machine import Machine
from firebrick.cpu.scope import Scope
from firebrick.cpu.site import Array, Site, fill
from firebrick.cpu.sliding import Problem, Task, pack_panels
from firebrick.cpu.tile import choose_tile
from firebrick.graph import Axis, DType, Shape, Size, sizes
from firebrick.tensor import Expr, Tensor, apply, compute, reduce

# The scaled length of a row, and the largest scaled element. A column may be twice as long. With the rounding
# of up to `MOST_DEPTH` elements, the product of the lengths stays below 2**31.
FULL_SCALE = 32000.0
MOST_DEPTH = 2**16
# Below these, scaling the rows costs more than the products save.
LEAST_DEPTH, LEAST_COLUMNS, LEAST_WEIGHTS = 48, 48, 2**13
# Squares of smaller numbers lose their digits.
LEAST_LENGTH = 1e-18


@dataclass(frozen=True, eq=False)
class Quantised(Direct):
    """Its problem is over int32 elements, each of which pairs a channel with the one half the depth on."""

    units: Tensor  # the value of 1 in each column

    def flops(self, shape: Shape) -> Size:
        return 2 * super().flops(shape)

    def begin(self, site: Site, band: Array) -> tuple[Callable[[Task], None], Callable[[Task], None]]:
        depth, pairs = self.image.shape[-1], self.problem.channels
        paired = site.local(DType.int32, (*self.block, self.pitch(pairs)))
        units = site.local(DType.float32, self.block)

        def quantise(task: Task) -> None:
            fill(
                task.scope,
                units,
                task.counts,
                lambda row: _length(lambda k: band[(*row, k)], depth) / FULL_SCALE,
            )
            fill(
                task.scope,
                paired,
                (*task.counts, pairs),
                lambda at: _pair(band[at], band[at[0], at[1] + pairs], 1 / units[at[:1]]),
            )

        def finish(scope: Scope, task: Task, axes: Sequence[Axis], at: Shape, total: Expr) -> None:
            column = site.operand(self.units, (task.group, task.panel * self.tile.columns + at[1]))
            self.finish(site, scope, task, axes, at, total.to(DType.float32) * units[at[:1]] * column)

        return quantise, self.tiles_over(site, paired, finish)


def _length(element: Callable[[Size], Expr], count: Size) -> Expr:
    squares = reduce("add", (count,), lambda at: element(*at) * element(*at))
    return apply("maximum", apply("sqrt", squares), LEAST_LENGTH)


def _pair(low: Expr, high: Expr, scale: Expr) -> Expr:
    # Adding 1.5 * 2**23 rounds to a whole number, and leaves its two's complement in the low bits.
    first, second = (apply("fma", x, scale, 1.5 * 2**23).bitcast(DType.int32) for x in (low, high))
    return first & 0xFFFF | apply("shift_left", second, 16)


def can_quantise(problem: Problem) -> bool:
    depth, columns = sizes.high(problem.channels), sizes.high(problem.columns)
    large = (
        LEAST_DEPTH <= depth <= MOST_DEPTH and columns >= LEAST_COLUMNS and depth * columns >= LEAST_WEIGHTS
    )
    return large and depth % 2 == 0 and problem.filters.is_constant and problem.filters.dtype is DType.float32


def quantised(machine: Machine, problem: Problem) -> Quantised:
    weights, (groups, _, depth, columns) = problem.filters, problem.filters.shape

    def unit(at: Shape) -> Expr:
        group, column = at
        largest = reduce("maximum", (depth,), lambda k: abs(weights[(group, 0, *k, column)]))
        return (
            apply("maximum", largest, _length(lambda k: weights[group, 0, k, column], depth) / 2) / FULL_SCALE
        )

    units = compute((groups, columns), unit)
    scales = compute(units.shape, lambda at: 1 / units[at])
    pairs = compute(
        (groups, 1, depth // 2, columns),
        lambda at: _pair(weights[at], weights[at[0], 0, at[2] + depth // 2, at[3]], scales[at[0], at[3]]),
    )
    paired = replace(problem, filters=pairs)
    tile = choose_tile(machine, DType.int32, problem.outputs[-1], columns, depth // 2)
    block = direct_block(machine, paired, tile)
    return Quantised(problem.image, paired, tile, block, pack_panels(pairs, tile), units)
