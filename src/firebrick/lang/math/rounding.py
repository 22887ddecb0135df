"""Rounding to integers, and remainders. LLVM would call libm for these where it lacks an instruction."""

from __future__ import annotations

import math

from firebrick.lang.control import repeat, when
from firebrick.lang.emitter import has_feature, is_gpu
from firebrick.lang.math.floats import FORMATS, exact_product, like, with_sign
from firebrick.lang.math.rare import patched
from firebrick.lang.memory import Variable
from firebrick.lang.values import Value, alike, intrinsic, select


def _has_rounding() -> bool:
    return has_feature("sse4.1") or has_feature("neon") or is_gpu()


def round_to_even(x: Value) -> Value:
    if _has_rounding():
        return intrinsic("roundeven", x)
    whole = 2.0 ** FORMATS[x.dtype].fraction_bits  # from here on, floats have no fraction
    return select(abs(x) < whole, with_sign(abs(x) + whole - whole, x), x)


def floor(x: Value) -> Value:
    if _has_rounding():
        return intrinsic("floor", x)
    nearest = round_to_even(x)
    return select(nearest > x, nearest - 1, nearest)


def ceil(x: Value) -> Value:
    return intrinsic("ceil", x) if _has_rounding() else -floor(-x)


def trunc(x: Value) -> Value:
    return intrinsic("trunc", x) if _has_rounding() else with_sign(floor(abs(x)), x)


def fmod(dividend: Value, divisor: Value) -> Value:
    """C's `fmod`, which is exact."""
    x, y = alike(dividend, divisor)
    a, b, form = abs(x), abs(y), FORMATS[x.dtype]
    quotient = trunc(a / b)  # right, or one too large
    high, low = exact_product(quotient, b)
    rest = a - high - low
    usual = (quotient < 2.0**form.fraction_bits) & (a + b < 2.0 ** (form.bias - 1))
    return with_sign(patched(select(rest < 0, rest + b, rest), ~usual, "fmod", _long_division, a, b), x)


def _long_division(a: Value, b: Value) -> Value:
    rest, step = Variable(like(a, math.nan)), Variable(b)
    with when((a < math.inf) & (b > 0)):
        rest.set(a)
        with repeat() as proceed_if:
            proceed_if(step.get() * 2 <= a)
            step.set(step.get() * 2)
        with repeat() as proceed_if:
            proceed_if(rest.get() >= b)
            rest.set(select(rest.get() >= step.get(), rest.get() - step.get(), rest.get()))
            step.set(step.get() * 0.5)
    return rest.get()
