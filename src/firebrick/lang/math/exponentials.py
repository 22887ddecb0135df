"""`exp` and its relatives. All write `x` as `n*ln(2) + r`, take a polynomial of `r`, and scale by `2**n`."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

from firebrick.graph import DType
from firebrick.lang.emitter import has_feature
from firebrick.lang.math.floats import (
    FORMATS,
    Wide,
    at_least,
    at_most,
    bits_of,
    exact_sum,
    pieces,
    polynomial,
)
from firebrick.lang.math.polynomials import EXP, EXPM1
from firebrick.lang.values import UNSIGNED, Value, const, fma, named_intrinsic, select

LN2 = Fraction("0.69314718055994530941723212145817656807550013436")

# The first piece is so short that its product with any exponent is exact.
LN2_PIECES = {DType.float32: pieces(LN2, (16, 24)), DType.float64: pieces(LN2, (42, 53))}


class _Exponent(NamedTuple):
    n: Value
    biased: Value  # a float whose low bits hold `n` plus an offset


def _nearest(x: Value, factor: float, offset: int) -> _Exponent:
    rounder = FORMATS[x.dtype].rounder + offset
    biased = fma(x, factor, rounder)
    return _Exponent(biased - rounder, biased)


def _reduced(x: Value, offset: int) -> tuple[_Exponent, Value]:
    exponent = _nearest(x, 1 / math.log(2), offset)
    for piece in LN2_PIECES[x.dtype]:
        x = fma(exponent.n, -piece, x)
    return exponent, x


def _scaled(x: Value, exponent: _Exponent) -> Value:
    """`x * 2**n`, with one rounding into the subnormals or to infinity. The offset is twice the bias."""
    if has_feature("avx512f") and x.lanes * x.dtype.itemsize == 64:
        name = f"x86.avx512.mask.scalef.{'ps' if x.dtype is DType.float32 else 'pd'}.512"
        every_lane, usual_rounding = const(-1, UNSIGNED[x.lanes // 8]), const(4, DType.int32)
        return named_intrinsic(name, x.dtype, x.lanes, x, exponent.n, x, every_lane, usual_rounding)
    bits, shift = exponent.biased.bitcast(UNSIGNED[x.dtype.itemsize]), FORMATS[x.dtype].fraction_bits
    half = bits >> 1 << shift
    return x * half.bitcast(x.dtype) * ((bits << shift) - half).bitcast(x.dtype)


def _exponent_range(x: Value) -> tuple[int, int]:
    """Results beyond these powers of two are 0 and infinity.

    At the first, both of `_scaled`'s factors are 0: a masked softmax takes no slow step through subnormals.
    """
    bias = FORMATS[x.dtype].bias
    return -2 * bias, bias + 2


def _clamped(x: Value, unit: float) -> Value:
    least, most = _exponent_range(x)
    return at_most(at_least(x, least * unit), most * unit)


def _exp_in_range(x: Value) -> Value:
    exponent, r = _reduced(x, 2 * FORMATS[x.dtype].bias)
    return _scaled(fma(polynomial(r, EXP), r, 1), exponent)


def exp(x: Value) -> Value:
    return _exp_in_range(_clamped(x, math.log(2)))


def exp2(x: Value) -> Value:
    x = _clamped(x, 1)
    exponent = _nearest(x, 1, 2 * FORMATS[x.dtype].bias)
    r = (x - exponent.n) * math.log(2)
    return _scaled(fma(r * r, polynomial(r, EXPM1), r) + 1, exponent)


def wide_exp(x: Wide, factor: Value | None = None) -> Value:
    """`factor * exp(x)`, so closely that a result which the type can hold comes out exactly."""
    high = _clamped(x.high, math.log(2))
    exponent = _nearest(high, 1 / math.log(2), 2 * FORMATS[high.dtype].bias)
    first, second = LN2_PIECES[high.dtype]
    low = select(high.eq(x.high), x.low, 0)
    r, rest = exact_sum(fma(exponent.n, -first, high), fma(exponent.n, -second, low))
    excess = r + fma(r * r, polynomial(r, EXPM1), fma(rest, r, rest))
    return _scaled(excess + 1 if factor is None else fma(excess, factor, factor), exponent)


def sigmoid(x: Value) -> Value:
    small = _exp_in_range(at_least(-abs(x), _exponent_range(x)[0] * math.log(2)))
    return select(x < 0, small, 1) / (small + 1)


def _expm1_from(biased: Value, r: Value) -> Value:
    """`2**n * exp(r) - 1`, for a normal `2**n`. The negations are free, and keep the sign of a zero."""
    scale = (bits_of(biased) << FORMATS[r.dtype].fraction_bits).bitcast(r.dtype)
    shortfall = fma(-(r * r), polynomial(r, EXPM1), -r)
    return fma(-scale, shortfall, -(1 - scale))


def _saturation(x: Value) -> float:
    """Beyond this, `exp(-x)` is lost beside 1."""
    return (FORMATS[x.dtype].fraction_bits + 4) * math.log(2)


def expm1(x: Value) -> Value:
    form = FORMATS[x.dtype]
    exponent, r = _reduced(at_most(at_least(x, -_saturation(x)), (form.bias + 1.25) * math.log(2)), form.bias)
    # The last power of two is itself infinite, so it is reached by doubling.
    finite = at_most(exponent.biased, form.rounder + 2 * form.bias)
    result = _expm1_from(finite, r)
    return fma(result, exponent.biased - finite, result)


def tanh(x: Value) -> Value:
    x = at_most(at_least(x + x, -_saturation(x)), _saturation(x))
    exponent, r = _reduced(x, FORMATS[x.dtype].bias)
    grown = _expm1_from(exponent.biased, r)
    return grown / (grown + 2)
