"""Matmul with a third fewer multiplications, for CPUs whose adders would otherwise stand idle.

Winograd's inner product takes two steps in one multiplication:

    (a0 + b1) * (a1 + b0) = a0*b0 + a1*b1 + a0*a1 + b0*b1

The last two terms belong to one row or one column, so their sums are known beforehand. A tile takes one such
pair and one plain step at a time, which gives adders and multipliers equal work.

Its rounding error is that of the plain product only if `a` and `b` are of one size. So channels, columns and
rows are scaled by powers of two, which is exact. What scaling cannot even out is multiplied plainly.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import add

from firebrick import lang
from firebrick.cpu.rows import Place, Row, square
from firebrick.cpu.scaled import Scaled, scaled_panels
from firebrick.cpu.sliding import Problem
from firebrick.cpu.tile import Tile
from firebrick.graph import DType, Shape
from firebrick.lang import Pointer, Value
from firebrick.tensor import Expr, Tensor, apply, as_expr, compute, reduce, where
from firebrick.tensor.expr import Combine

# Between these, a sum of squares has lost nothing to overflow or underflow.
LEAST_SQUARES, MOST_SQUARES = 1e-30, 1e30
# A row's weight must be spread over so many channels, or a column could ignore all that set its unit.
LEAST_SPREAD = 6
# A weight is small below this share of its column's unit. By chance, a quarter of a column may be small.
SMALL_WEIGHT, MOST_SMALL_SHARE = 1 / 64, 1 / 4
# A weight of exactly 0 is a sign of structure, such as a filter bank's, and counts as so many small ones.
ZERO_WEIGHT_COUNTS = 96
# Keeps a channel's factor from pushing its weights or its inputs out of range.
MOST_SCALED_WEIGHT = 2.0**30
_ONE_BITS, _EXPONENT_BITS, _LEAST_NORMAL = 0x3F800000, 0x7F800000, 2.0**-126


@dataclass(frozen=True, eq=False)
class Paired(Scaled):
    factors: Tensor  # what each channel of a row is multiplied by, and of the weights divided by

    @property
    def packed(self) -> tuple[Tensor, ...]:
        return self.panels, self.factors


def paired(problem: Problem, tile: Tile, block: tuple[int, ...]) -> Paired:
    panels, factors = paired_panels(problem.filters, tile)
    return Paired(problem.image, problem, tile, block, panels, rewrite_row, factors)


def paired_panels(weights: Tensor, tile: Tile) -> tuple[Tensor, Tensor]:
    """Filters of one tap, scaled and packed, and the factors of their channels."""
    groups, *taps, depth, columns = weights.shape

    def factor(at: Shape) -> Expr:
        """The geometric mean, which no column's own scale can sway: a float's bits are near its logarithm."""

        def over_columns(combine: Combine, term: Callable[[Expr], Expr]) -> Expr:
            return reduce(
                combine, (columns,), lambda c: term(abs(weights[(at[0], *[0] * len(taps), at[1], *c)]))
            )

        logarithms = over_columns("add", lambda w: w.bitcast(DType.int32).to(DType.float32))
        count, largest = over_columns("add", lambda w: w.ne(0).to(w.dtype)), over_columns("maximum", abs)
        mean = (logarithms / apply("maximum", count, 1)).to(DType.int32).bitcast(DType.float32)
        least = apply("maximum", largest / MOST_SCALED_WEIGHT, _LEAST_NORMAL)
        power = (apply("maximum", mean, least).bitcast(DType.int32) & _EXPONENT_BITS).bitcast(DType.float32)
        size = where(largest.eq(0), 0, where(largest < math.inf, power, 1))
        # After a ReLU, the products within pairs would all be positive, and their sum would swamp the result.
        return where((as_expr(at[1], DType.int32) & 2).eq(0), size, -size)

    factors = compute((groups, depth), factor)

    def evened(at: Shape) -> Expr:
        """A channel that no column reads is multiplied by 0, so any weight will do for it."""
        return where(factors[at[0], at[-2]].eq(0), 1, weights[at] / factors[at[0], at[-2]])

    return scaled_panels(compute(weights.shape, evened), depth, DType.float32, tile, _rewrite_column), factors


def rewrite_row(row: Row, factors: Pointer) -> None:
    def element(place: Place) -> Value:
        return place.load(row.address) * place.load(factors)

    _normalise(row, element, *_unit(row, element))


def _rewrite_column(column: Row) -> None:
    def element(place: Place) -> Value:
        return place.load(column.address)

    unit, fit = _unit(column, element)

    def smallness(place: Place) -> Value:
        small = (abs(element(place)) < unit * SMALL_WEIGHT).to(DType.float32)
        return lang.select(place.inside, lang.select(element(place).eq(0), ZERO_WEIGHT_COUNTS, small), 0)

    (count,) = column.measure((smallness, add))
    _normalise(column, element, unit, fit & (count <= MOST_SMALL_SHARE * column.depth))


def _unit(row: Row, element: Callable[[Place], Value]) -> tuple[Value, Value]:
    """A power of two near the elements' root mean square, and whether they are fit for pairs."""
    squares, magnitudes = row.measure(
        (lambda place: square(element(place)), add), (lambda place: abs(element(place)), add)
    )
    in_range = (squares > LEAST_SQUARES) & (squares < MOST_SQUARES)
    # Halving a float's exponent gives a power of two near its root.
    root = ((squares * (2 / row.depth)).bitcast(DType.uint32) + _ONE_BITS >> 1) & _EXPONENT_BITS
    unit = lang.select(in_range, root.bitcast(DType.float32), 1)
    return unit, in_range & (square(magnitudes) > squares * LEAST_SPREAD)


def _normalise(row: Row, element: Callable[[Place], Value], unit: Value, fit: Value) -> None:
    scale = (2 * _ONE_BITS - unit.bitcast(DType.int32)).bitcast(DType.float32)
    row.write(DType.float32, lambda place: element(place) * scale, unit, (~fit).to(DType.int32))
