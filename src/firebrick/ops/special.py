"""Special functions, for probability distributions and filter windows. Their series run in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from firebrick.graph import DType
from firebrick.ops.promotion import float_type, pointwise
from firebrick.ops.registry import operator
from firebrick.ops.unary import Unary, exp, log, sqrt
from firebrick.tensor import Expr, Tensor, apply, constant, where

# The Bernoulli numbers B2, B4..., and the shift after which that many terms of Stirling's series are enough.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_SHIFT = 10


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The constant term comes first."""
    total = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = apply("fma", total, x, coefficient)
    return total


def _turn(x: Expr) -> Expr:
    """`pi * x`, less the nearest whole multiple of pi."""
    return (x - apply("round", x)) * math.pi


def _lgamma(x: Expr) -> Expr:
    z = where(x < 0, 1 - x, x)
    shifted = where(z < _SHIFT, z + _SHIFT, z)
    skipped = where(z < _SHIFT, math.prod((z + k for k in range(1, _SHIFT)), start=z), 1)
    series = _polynomial(
        1 / (shifted * shifted), [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    )
    result = (
        (shifted - 0.5) * (log(shifted) - 1) + (math.log(math.tau) - 1) / 2 + series / shifted - log(skipped)
    )
    reflected = log(math.pi / abs(apply("sin", _turn(x)))) - result
    return where(abs(x).eq(math.inf), math.inf, where(x.eq(1) | x.eq(2), 0, where(x < 0, reflected, result)))


def _digamma(x: Expr) -> Expr:
    z = where(x < 0, 1 - x, x)
    shifted = z + _SHIFT
    square = 1 / (shifted * shifted)
    series = square * _polynomial(square, [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)])
    result = log(shifted) - 0.5 / shifted - series - sum((1 / (z + k) for k in range(1, _SHIFT)), 1 / z)
    reflected = where(_turn(x).eq(0), math.nan, result - math.pi / apply("tan", _turn(x)))
    return where(x < 0, reflected, result)


def _inverse_erf(p: Expr, q: Expr) -> Expr:
    """The `y >= 0` with `erf(y) == p`. `q` is `1 - p`, given apart so that the tail keeps its precision."""
    # Winitzki's estimate, then Halley's method, which triples the correct digits at each step.
    spread = where(p < 0.5, apply("log1p", -p * p), log(q * (1 + p)))
    middle = 2 / (math.pi * 0.147) + spread * 0.5
    y = sqrt(abs(sqrt(middle * middle - spread / 0.147) - middle))
    for _ in range(3):
        miss = where(p < 0.5, apply("erf", y) - p, q - apply("erfc", y))
        y = y - miss / (exp(-y * y) * (2 / math.sqrt(math.pi)) + y * miss)
    return where(q.eq(0), math.inf, y)


def _erfinv(x: Expr) -> Expr:
    return apply("copysign", _inverse_erf(abs(x), 1 - abs(x)), x)


def _ndtri(x: Expr) -> Expr:
    centred = 2 * x - 1
    return apply("copysign", _inverse_erf(abs(centred), 2 * apply("minimum", x, 1 - x)), centred) * math.sqrt(
        2
    )


def _scaled_bessel(order: int, x: Expr) -> Expr:
    """The modified Bessel function of the first kind, of order 0 or 1, over `exp(abs(x))`."""
    a = abs(x)
    powers = _polynomial(
        a * a * 0.25, [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(40)]
    )
    ratios = (((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, 24))
    asymptotic = _polynomial(1 / a, list(accumulate(ratios, lambda p, q: p * q, initial=1.0)))
    scaled = where(a < 20, powers * exp(-a) * (a * 0.5 if order else 1), asymptotic / sqrt(a * math.tau))
    return apply("copysign", scaled, x) if order else scaled


def _bessel(order: int, x: Expr) -> Expr:
    return _scaled_bessel(order, x) * exp(abs(x))


@operator("aten.i0", "aten.special_modified_bessel_i0", function=partial(_bessel, 0))
@operator("aten.special_i1", "aten.special_modified_bessel_i1", function=partial(_bessel, 1))
@operator("aten.special_i0e", function=partial(_scaled_bessel, 0))
@operator("aten.special_i1e", function=partial(_scaled_bessel, 1))
@operator("aten.lgamma", function=_lgamma)
@operator("aten.digamma", function=_digamma)
@operator("aten.erfinv", function=_erfinv)
@operator("aten.special_ndtri", function=_ndtri)
def special(x: Tensor, function: Unary) -> Tensor:
    return pointwise(lambda v: function(v.to(DType.float64)), x, rule=float_type)
