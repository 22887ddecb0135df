"""Logarithms and powers. With `x = 2**e * (1 + f)` and `s = f / (2 + f)`, `log(1 + f)` is `2*atanh(s)`."""

from __future__ import annotations

import math
from fractions import Fraction

from firebrick.graph import DType
from firebrick.lang.math.exponentials import LN2_PIECES, wide_exp
from firebrick.lang.math.floats import (
    FORMATS,
    Wide,
    bits_of,
    exact_product,
    exact_sum,
    like,
    polynomial,
    wide_constant,
    wide_product,
    wide_sum,
    with_sign,
)
from firebrick.lang.math.polynomials import LOG, LONG_LOG
from firebrick.lang.math.rounding import trunc
from firebrick.lang.values import Value, alike, fma, select


def _split(x: Value) -> tuple[Value, Value]:
    """`e` and `f`, with `1 + f` between the square roots of a half and of two."""
    form = FORMATS[x.dtype]
    subnormal, boost = x < form.smallest_normal, form.fraction_bits
    bits = bits_of(select(subnormal, x * 2.0**boost, x))
    e = bits - bits_of(like(x, math.sqrt(0.5))) >> form.fraction_bits
    f = (bits - (e << form.fraction_bits)).bitcast(x.dtype) - 1
    return e.to(DType.int32).to(x.dtype) - select(subnormal, like(x, boost), 0), f


def _near_one(f: Value) -> Value:
    s = f / (f + 2)
    return fma(s, fma(s * s, polynomial(s * s, LOG), -f), f)


def _plus_octaves(x: Value, e: Value) -> Value:
    first, second = LN2_PIECES[x.dtype]
    return fma(e, first, fma(e, second, x))


def _with_edges(x: Value, result: Value) -> Value:
    outside = select(x.eq(0), like(x, -math.inf), math.nan)
    return select(x > 0, select(x < math.inf, result, x), outside)


def log(x: Value) -> Value:
    e, f = _split(x)
    return _with_edges(x, _plus_octaves(_near_one(f), e))


def log2(x: Value) -> Value:
    e, f = _split(x)
    return _with_edges(x, fma(_near_one(f), 1 / math.log(2), e))


def log1p(x: Value) -> Value:
    u = x + 1
    e, f = _split(u)
    lost = (x - (u - 1)) / u
    return select(u.eq(1), x, _with_edges(u, _plus_octaves(_near_one(f) + lost, e)))


def _wide_log(x: Value) -> Wide:
    e, f = _split(x)
    below = exact_sum(f, like(f, 2))
    quotient = f / below.high
    back = exact_product(quotient, below.high)
    s = Wide(quotient, fma(-quotient, below.low, f - back.high - back.low) / below.high)
    square = wide_product(s, s)
    tail = Wide(square.high * polynomial(square.high, LONG_LOG), like(x, 0))
    cubic = wide_product(wide_product(square, s), wide_sum(wide_constant(Fraction(2, 3), x), tail))
    octaves = Wide(*(e * piece for piece in LN2_PIECES[x.dtype]))
    high, low = wide_sum(octaves, wide_sum(Wide(s.high * 2, s.low * 2), cubic))
    return exact_sum(high, low)


def power(base: Value, exponent: Value) -> Value:
    """C's `pow`."""
    x, y = alike(base, exponent)
    size = abs(x)
    logarithm = _wide_log(size)
    magnitude = wide_exp(
        wide_product(Wide(_with_edges(size, logarithm.high), logarithm.low), Wide(y, like(y, 0)))
    )
    magnitude = select(size.eq(1) & y.eq(y), 1, magnitude)
    whole = trunc(y).eq(y)
    odd = whole & trunc(y * 0.5).ne(y * 0.5)
    signed = select(odd, with_sign(magnitude, x), magnitude)
    defined = select((x < 0) & (x > -math.inf) & ~whole, math.nan, signed)
    return select(x.eq(1) | y.eq(0), 1, defined)
