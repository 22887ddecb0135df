"""Matmul on scaled 16-bit integers with 32-bit sums, for `precision="half"`.

Each row and each column is scaled by its length, so by the Cauchy-Schwarz inequality no sum can overflow.
That keeps more digits than bfloat16 at the same rate, and AVX2 has the instruction too. In integers, paired
steps are exact: what wraps round in their sums wraps back.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from operator import add

from firebrick import lang
from firebrick.cpu.rows import Place, Row, square
from firebrick.cpu.scaled import Scaled, scaled_panels
from firebrick.cpu.sliding import Problem
from firebrick.cpu.tile import Tile
from firebrick.graph import DType, Shape, Size
from firebrick.lang import Value, elementwise
from firebrick.tensor import compute

# The scaled length of a row. With the rounding of up to `MOST_DEPTH` elements, its square stays below 2**31.
FULL_LENGTH = 46_000
MOST_DEPTH = 2**16
# The largest scaled element, so that the sum of two still has 16 bits.
FULL_ELEMENT = 16_000
# Squares of smaller numbers lose their digits.
LEAST_LENGTH = 1e-18


@dataclass(frozen=True, eq=False)
class Quantised(Scaled):
    """Its problem is over int32 elements, each of which joins a channel with the one half the depth on."""

    def flops(self, shape: Shape) -> Size:
        return 2 * super().flops(shape)


def can_quantise(depth: int) -> bool:
    return depth % 2 == 0 and depth <= MOST_DEPTH


def quantised(problem: Problem, tile: Tile, block: tuple[int, ...]) -> Quantised:
    weights, depth = problem.filters, problem.channels // 2
    halved = compute((*weights.shape[:-2], depth, problem.columns), lambda at: weights[at])
    panels = scaled_panels(weights, depth, DType.int32, tile, _quantise)
    return Quantised(problem.image, replace(problem, filters=halved), tile, block, panels, _quantise)


def _quantise(row: Row) -> None:
    def halves(place: Place) -> tuple[Value, Value]:
        return place.load(row.address), place.load(row.address + row.depth)

    squares, largest = row.measure(
        (lambda place: add(*map(square, halves(place))), add),
        (lambda place: lang.greater(*map(abs, halves(place))), lang.greater),
    )
    # The bound stands in where the squares overflow. A NaN among them reaches the unit.
    length = lang.lesser(largest * math.sqrt(2 * row.depth), elementwise.OPERATIONS["sqrt"](squares))
    unit = lang.greater(largest / FULL_ELEMENT, lang.greater(LEAST_LENGTH, length) / FULL_LENGTH)
    scale = 1 / unit

    def joined(place: Place) -> Value:
        # Adding 1.5 * 2**23 rounds to a whole number, and leaves its two's complement in the low bits.
        low, high = (lang.fma(x, scale, 1.5 * 2**23).bitcast(DType.int32) for x in halves(place))
        return low & 0xFFFF | high << 16

    row.write(DType.int32, joined, unit, 0)
