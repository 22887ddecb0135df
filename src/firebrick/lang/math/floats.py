"""The anatomy of floats, and arithmetic that keeps its own rounding errors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from firebrick.graph import DType
from firebrick.lang.emitter import has_feature, is_gpu
from firebrick.lang.values import Operand, Value, alike, const, fma, greater, intrinsic, lesser


@dataclass(frozen=True)
class Format:
    fraction_bits: int
    bias: int
    word: DType  # the signed integer of the same width

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, and leaves that in the low bits of the sum."""
        return 1.5 * 2.0**self.fraction_bits

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)


FORMATS = {DType.float32: Format(23, 127, DType.int32), DType.float64: Format(52, 1023, DType.int64)}


def has_fma() -> bool:
    return has_feature("fma") or has_feature("neon") or is_gpu()


def bits_of(x: Value) -> Value:
    return x.bitcast(FORMATS[x.dtype].word)


def like(x: Value, number: float) -> Value:
    return const(number, x.dtype, x.lanes)


def with_sign(magnitude: Operand, sign: Value) -> Value:
    return intrinsic("copysign", magnitude, sign)


def at_least(x: Value, bound: float) -> Value:
    """NaN stays NaN, here and in `at_most`."""
    return greater(bound, x)


def at_most(x: Value, bound: float) -> Value:
    return lesser(bound, x)


def polynomial(x: Value, table: Mapping[DType, Sequence[float]]) -> Value:
    *lower, highest = table[x.dtype]
    result = like(x, highest)
    for coefficient in reversed(lower):
        result = fma(result, x, coefficient)
    return result


def pieces(exact: Fraction, widths: Sequence[int]) -> list[float]:
    """Positive floats with so many significant bits each, which add up to nearly a positive constant."""
    found = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(exact)[1] - width)
        found.append(float(exact // unit * unit))
        exact %= unit
    return found


class Wide(NamedTuple):
    """A number with about twice the precision of its type, as a sum in which `low` is tiny."""

    high: Value
    low: Value


def wide_constant(exact: Fraction, x: Value) -> Wide:
    return Wide(*(like(x, piece) for piece in pieces(exact, [FORMATS[x.dtype].fraction_bits + 1] * 2)))


def exact_sum(a: Value, b: Value) -> Wide:
    total = a + b
    from_b = total - a
    return Wide(total, (a - (total - from_b)) + (b - from_b))


def exact_product(left: Value, right: Operand) -> Wide:
    a, b = alike(left, right)
    product = a * b
    if has_fma():
        return Wide(product, intrinsic("fma", a, b, -product))
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    return Wide(product, a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2)


def _halves(x: Value) -> tuple[Value, Value]:
    """Two floats of half the precision, whose products are therefore exact."""
    dropped = FORMATS[x.dtype].fraction_bits // 2 + 1
    high = (bits_of(x) + (1 << dropped - 1) & -(1 << dropped)).bitcast(x.dtype)
    return high, x - high


def wide_sum(a: Wide, b: Wide) -> Wide:
    high, low = exact_sum(a.high, b.high)
    return Wide(high, low + (a.low + b.low))


def wide_product(a: Wide, b: Wide) -> Wide:
    high, low = exact_product(a.high, b.high)
    return Wide(high, fma(a.high, b.low, fma(a.low, b.high, low)))
