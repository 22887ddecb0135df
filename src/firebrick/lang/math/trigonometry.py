"""Circular functions. An angle is written as a count of quarter turns and a rest `r` of at most an eighth."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction

from firebrick.graph import DType
from firebrick.lang.math.floats import (
    FORMATS,
    Wide,
    bits_of,
    has_fma,
    like,
    pieces,
    polynomial,
    wide_constant,
    wide_product,
    wide_sum,
    with_sign,
)
from firebrick.lang.math.polynomials import ATAN, COS, SIN
from firebrick.lang.math.rare import patched, table
from firebrick.lang.values import Value, alike, bits, const, fma, greater, select

_PI_BITS = 1344  # enough to reduce the largest float64
_LIMBS = 6  # words of 32 bits: 53 for the angle, 61 that can cancel, and 53 and some more that remain


@functools.cache
def _half_pi() -> Fraction:
    """By Machin's formula, in fixed point."""

    def arccot(n: int) -> int:
        return sum((-1 if k & 2 else 1) * ((1 << _PI_BITS) // (k * n**k)) for k in range(1, _PI_BITS // 2, 2))

    return Fraction(8 * arccot(5) - 2 * arccot(239), 1 << _PI_BITS)


def _reduction(dtype: DType) -> tuple[float, tuple[int, ...]]:
    """The largest angle that is reduced inline, and the bits in each piece of a quarter turn.

    Without `fma`, the pieces must be so short that their products with the count are exact.
    """
    if dtype is DType.float32:
        return (2.0**17, (24, 24, 24)) if has_fma() else (2.0**12, (12, 12, 12, 24))
    return (2.0**32, (53, 53, 53)) if has_fma() else (2.0**20, (33, 33, 53))


def _circular(x: Value, name: str, finish: Callable[[Value, Value], Value]) -> Value:
    limit, widths = _reduction(x.dtype)
    rounder = FORMATS[x.dtype].rounder
    biased = fma(x, 2 / math.pi, rounder)
    count, r = biased - rounder, x
    for piece in pieces(_half_pi(), widths):
        r = fma(count, -piece, r)
    return patched(
        finish(bits_of(biased), r), abs(x) > limit, name, lambda x: finish(*_reduced_exactly(x)), x
    )


def _reduced_exactly(angle: Value) -> tuple[Value, Value]:
    """Payne and Hanek's method: multiply by just those bits of `2/pi` that do not make whole turns."""
    x, word = angle.to(DType.float64), 0xFFFFFFFF
    pattern = abs(x).bitcast(DType.uint64)
    significand = pattern & (1 << 52) - 1 | 1 << 52
    # The table starts 64 bits before the point. The window starts at the bit that is worth two quarters.
    start = greater((pattern >> 52).to(DType.int64) - 1075 + 62, 0)
    digits = math.floor((1 << 1216) / _half_pi())
    words = table("two_over_pi", [digits >> 32 * n & word for n in reversed(range(40))], DType.uint64)
    first, offset = words + (start >> 5), (start & 31).to(DType.uint64)
    window = [(first[n] << 32 | first[n + 1]) >> 32 - offset & word for n in reversed(range(_LIMBS))]
    limbs, carry = [], const(0, DType.uint64)
    for limb in window:
        low = (significand & word) * limb
        column = carry + (low & word)
        limbs.append((column & word).to(DType.int64))
        carry = (column >> 32) + (low >> 32) + (significand >> 32) * limb
    count = limbs[-1] + (1 << 29) >> 30
    limbs[-1] -= count << 30
    parts = (Wide(limb.to(x.dtype) * 2.0 ** (-30 - 32 * n), like(x, 0)) for n, limb in enumerate(limbs[::-1]))
    high, low = wide_product(functools.reduce(wide_sum, parts), wide_constant(_half_pi(), x))
    r = (high + low) * with_sign(1, x) + x * 0  # NaN for an infinite angle
    return select(x < 0, -count, count).to(FORMATS[angle.dtype].word), r.to(angle.dtype)


def _sine_and_cosine(r: Value) -> tuple[Value, Value]:
    z = r * r
    cube = fma(r, z, 0)  # never -0, so that the sine of a zero keeps its sign
    return fma(cube, polynomial(z, SIN), r), fma(z, polynomial(z, COS), 1)


def _sine(count: Value, r: Value) -> Value:
    unsigned = select((count & 1).eq(0), *_sine_and_cosine(r))
    return (bits_of(unsigned) ^ count >> 1 << bits(r.dtype) - 1).bitcast(r.dtype)


def _tangent(count: Value, r: Value) -> Value:
    even, (sine, cosine) = (count & 1).eq(0), _sine_and_cosine(r)
    return select(even, sine, -cosine) / select(even, cosine, sine)


def sin(x: Value) -> Value:
    return _circular(x, "sin", _sine)


def cos(x: Value) -> Value:
    return _circular(x, "cos", lambda count, r: _sine(count + 1, r))


def tan(x: Value) -> Value:
    return _circular(x, "tan", _tangent)


def atan(x: Value) -> Value:
    return atan2(x, like(x, 1))


def atan2(rise: Value, run: Value) -> Value:
    y, x = alike(rise, run)
    a, b = abs(y), abs(x)
    steep = a > b
    # Two zeros or two infinities have a direction, though they have no quotient.
    t = select(a.eq(b), (a > 0).to(a.dtype), select(steep, b, a) / select(steep, a, b))
    angle = fma(t * (t * t), polynomial(t * t, ATAN), t)
    angle = select(steep, math.pi / 2 - angle, angle)
    return with_sign(select(bits_of(x) < 0, math.pi - angle, angle), y)
