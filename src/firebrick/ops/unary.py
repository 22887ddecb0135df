"""Pointwise functions of one operand."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from firebrick.graph import DType
from firebrick.ops.promotion import bits_type, float_type, number_type, pointwise, result_type
from firebrick.ops.registry import Scalar, operator
from firebrick.tensor import Expr, Tensor, apply, as_expr, where

Unary = Callable[[Expr], Expr]

exp, expm1, log, log1p, sqrt = (partial(apply, name) for name in ("exp", "expm1", "log", "log1p", "sqrt"))

# Beyond this, adding 1 to a square changes nothing, and the square may overflow.
_HUGE = 2.0**28


def unary(x: Tensor, function: Unary, rule: Callable[..., DType] = result_type) -> Tensor:
    return pointwise(function, x, rule=rule)


def clamped(x: Expr, least: Scalar, most: Scalar) -> Expr:
    return apply("minimum", apply("maximum", x, as_expr(least, x.dtype)), as_expr(most, x.dtype))


def _cosine_of(sine: Expr) -> Expr:
    return sqrt((1 - sine) * (1 + sine))


def _half_exp(x: Expr) -> Expr:
    """`exp(x) / 2`, which is finite for a little longer than `exp(x)`."""
    root = exp(x * 0.5)
    return root * 0.5 * root


def _sinh(x: Expr) -> Expr:
    grown = expm1(abs(x))
    return apply("copysign", where(abs(x) < 20, (grown + grown / (grown + 1)) * 0.5, _half_exp(abs(x))), x)


def _cosh(x: Expr) -> Expr:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def _asinh(x: Expr) -> Expr:
    a = abs(x)
    magnitude = where(a < _HUGE, log1p(a + a * a / (1 + sqrt(1 + a * a))), log(a) + math.log(2))
    return apply("copysign", magnitude, x)


def _acosh(x: Expr) -> Expr:
    return where(x < _HUGE, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)), log(x) + math.log(2))


def _sign(x: Expr) -> Expr:
    return x if x.dtype is DType.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _equals_infinity(x: Expr, infinity: float) -> Expr:
    return x.eq(infinity) if x.dtype.is_float else x.ne(x)


def _whole(op: str, x: Expr) -> Expr:
    return apply(op, x) if x.dtype.is_float else x


_NATIVE = ("atan", "cos", "erf", "erfc", "exp", "exp2", "expm1", "log", "log1p", "log2", "sigmoid", "sin")
_OF_FLOATS: dict[str, Unary] = {
    **{name: partial(apply, name) for name in (*_NATIVE, "sqrt", "tan", "tanh")},
    "acos": lambda x: apply("atan2", _cosine_of(x), x),
    "acosh": _acosh,
    "angle": lambda x: where(x.ne(x), x, (x < 0).to(x.dtype) * math.pi),
    "asin": lambda x: apply("atan2", x, _cosine_of(x)),
    "asinh": _asinh,
    "atanh": lambda x: (log1p(x) - log1p(-x)) * 0.5,
    "cosh": _cosh,
    "frac": lambda x: x - apply("trunc", x),
    # In float64, so that powers of ten give whole numbers.
    "log10": lambda x: log(x.to(DType.float64)) * math.log10(math.e),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / sqrt(x),
    "signbit": lambda x: apply("copysign", 1, x) < 0,
    "sinh": _sinh,
}
_OF_NUMBERS: dict[str, Unary] = {
    **{name: partial(_whole, name) for name in ("ceil", "floor", "round", "trunc")},
    "abs": abs,
    "neg": Expr.__neg__,
}
_OF_ANYTHING: dict[str, Unary] = {
    "isinf": lambda x: _equals_infinity(x, math.inf) | _equals_infinity(x, -math.inf),
    "isnan": lambda x: x.ne(x),
    "isneginf": lambda x: _equals_infinity(x, -math.inf),
    "isposinf": lambda x: _equals_infinity(x, math.inf),
    "logical_not": lambda x: x.eq(0),
    "sgn": _sign,
    "sign": _sign,
}

for _rule, _functions in ((float_type, _OF_FLOATS), (number_type, _OF_NUMBERS), (result_type, _OF_ANYTHING)):
    for _name, _function in _functions.items():
        operator(f"aten.{_name}", function=_function, rule=_rule)(unary)

operator("aten.bitwise_not", function=Expr.__invert__, rule=bits_type)(unary)


@operator("aten.round.decimals")
def round_decimals(x: Tensor, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return unary(x, lambda v: apply("round", v / scale) * scale, float_type)
    return unary(x, lambda v: apply("round", v * scale) / scale, float_type)
