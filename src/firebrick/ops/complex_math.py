"""Elementwise functions of complex numbers, on expressions for the real and the imaginary part."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from firebrick.ops.arithmetic import hypot
from firebrick.ops.promotion import float_type, pointwise
from firebrick.ops.registry import Unsupported
from firebrick.ops.values import PARTS, Complex
from firebrick.tensor import Expr, Tensor, apply, as_expr, where

Pair: TypeAlias = tuple[Expr, Expr]


def parts(value: Any) -> tuple[Any, Any]:
    """The real and the imaginary part of a tensor or a number. A real one has `None` for the second."""
    return (value.real, value.imag) if isinstance(value, Complex | complex) else (value, None)


def turned(radius: Expr, angle: Expr) -> Pair:
    return radius * apply("cos", angle), radius * apply("sin", angle)


def _divide(a: Expr, b: Expr, c: Expr, d: Expr) -> Pair:
    """Smith's method, which squares nothing and so does not overflow."""
    flat = abs(c) >= abs(d)
    a, b, c, d = (where(flat, *pair) for pair in ((a, b), (b, -a), (c, d), (d, -c)))
    slope = where(d.eq(0), d, d / c)
    scale = c + d * slope
    return (a + b * slope) / scale, (b - a * slope) / scale


def _exp(a: Expr, b: Expr) -> Pair:
    real, imag = turned(apply("exp", a), b)
    return real, where(b.eq(0), b, imag)


def _log(a: Expr, b: Expr) -> Pair:
    return apply("log", hypot(a, b)), apply("atan2", b, a)


def _sqrt(a: Expr, b: Expr) -> Pair:
    large = apply("sqrt", abs(a) * 0.5 + hypot(a, b) * 0.5)
    small = where(large.eq(0), 0, abs(b) / large * 0.5)
    return where(a < 0, small, large), apply("copysign", where(a < 0, large, small), b)


def _sign(a: Expr, b: Expr) -> Pair:
    size = hypot(a, b)
    return where(size.eq(0), 0, a / size), where(size.eq(0), 0, b / size)


FUNCTIONS: dict[str, Callable[..., Pair | Expr]] = {
    "abs": hypot,
    "angle": lambda a, b: apply("atan2", b, a),
    "div": _divide,
    "eq": lambda a, b, c, d: a.eq(c) & b.eq(d),
    "exp": _exp,
    "isnan": lambda a, b: a.ne(a) | b.ne(b),
    "log": _log,
    "ne": lambda a, b, c, d: a.ne(c) | b.ne(d),
    "pow": lambda a, b, *_: (a * a - b * b, 2 * a * b),
    "reciprocal": lambda a, b: _divide(as_expr(1, a.dtype), as_expr(0, a.dtype), a, b),
    "sgn": _sign,
    "sqrt": _sqrt,
}
_REAL_RESULTS = ("abs", "angle", "eq", "isnan", "ne")


def evaluate(name: str, arguments: Mapping[str, Any]) -> Tensor | Complex:
    if arguments.get("rounding_mode") or arguments.get("exponent", 2) != 2:
        raise Unsupported(f"{name} has no lowering for these complex arguments")
    given = [arguments[key] for key in ("self", "other") if key in arguments]
    operands = [0 if part is None else part for value in given for part in parts(value)]
    if float_type(*operands) not in PARTS.values():
        raise Unsupported("complex numbers cannot have 16-bit parts")
    function: Any = FUNCTIONS[name]
    if name in _REAL_RESULTS:
        return pointwise(function, *operands, rule=float_type)
    return Complex(*(pointwise(lambda *x: function(*x)[n], *operands, rule=float_type) for n in (0, 1)))
