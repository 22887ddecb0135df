"""Pointwise operators of several operands: arithmetic, comparisons, logic and selection."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal

from firebrick.graph import DType
from firebrick.ops.promotion import (
    bits_type,
    elementwise,
    float_type,
    number_type,
    pointwise,
    result_type,
    times,
)
from firebrick.ops.registry import Scalar, Unsupported, Value, operator
from firebrick.tensor import Expr, Tensor, apply, as_expr, constant, lookup, require, where

Binary = Callable[[Expr, Expr], Expr]


def _overloads(*names: str) -> list[str]:
    return [f"aten.{name}.{overload}" for name in names for overload in ("Tensor", "Scalar")]


@operator(*_overloads("add"))
def add(x: Value, other: Value, alpha: Scalar = 1) -> Tensor:
    return pointwise(lambda a, b: a + times(b, alpha), x, other)


@operator(*_overloads("sub"))
def sub(x: Value, other: Value, alpha: Scalar = 1) -> Tensor:
    return pointwise(lambda a, b: a - times(b, alpha), x, other, rule=number_type)


@operator(*_overloads("rsub"))
def rsub(x: Value, other: Value, alpha: Scalar = 1) -> Tensor:
    return sub(other, x, alpha)


def _scaled(function: Binary, x: Value, factor: Value, dtype: DType) -> Tensor:
    """Torch does not round a lone factor or divisor to a 16-bit type."""
    lone = not isinstance(factor, Tensor) or factor.numel == 1
    dtypes = [dtype, dtype.computed_as if lone else dtype]
    return elementwise(lambda a, b: function(a, b).to(dtype), [x, factor], dtypes)


@operator(*_overloads("mul"))
def mul(x: Value, other: Value) -> Tensor:
    return _scaled(Expr.__mul__, x, other, result_type(x, other))


def _divisor(b: Expr) -> Expr:
    """An integer that fails the call if it is zero."""
    if b.op == "constant" and b.args[0]:
        return b
    return b + as_expr(lookup(b.eq(0), 1, "integer division by zero"), b.dtype)


def _truncated_quotient(a: Expr, b: Expr) -> Expr:
    return apply("trunc", a / b) if a.dtype.is_float else a / _divisor(b)


def _truncated_remainder(a: Expr, b: Expr) -> Expr:
    return apply("fmod", a, b) if a.dtype.is_float else a - _truncated_quotient(a, b) * b


def _overshoots(rest: Expr, b: Expr) -> Expr:
    """Whether a truncated quotient lies above the true one."""
    return rest.ne(0) & ((rest < 0) ^ (b < 0))


def _remainder(a: Expr, b: Expr) -> Expr:
    rest = _truncated_remainder(a, b)
    return where(_overshoots(rest, b), rest + b, rest)


def _floored_quotient(a: Expr, b: Expr) -> Expr:
    rest = _truncated_remainder(a, b)
    excess = _overshoots(rest, b).to(a.dtype)
    if not a.dtype.is_float:
        return _truncated_quotient(a, b) - excess
    # As in Python: flooring `a / b` would be wrong where the division rounds up to a whole number.
    quotient = apply("round", (a - rest) / b - excess)
    return where(b.eq(0), a / b, where(quotient.eq(0), apply("copysign", 0, a / b), quotient))


@operator(*_overloads("div"), "aten.div.Tensor_mode", "aten.div.Scalar_mode")
def div(x: Value, other: Value, rounding_mode: Literal["floor", "trunc"] | None = None) -> Tensor:
    if rounding_mode is None:
        return _scaled(Expr.__truediv__, x, other, float_type(x, other))
    quotient = _floored_quotient if rounding_mode == "floor" else _truncated_quotient
    return _scaled(quotient, x, other, number_type(x, other))


operator("aten.floor_divide", "aten.floor_divide.Scalar", rounding_mode="floor")(div)

_POWERS: dict[float, Callable[[Expr], Expr]] = {
    0: lambda x: constant(1, x.dtype),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: apply("sqrt", x),
    -0.5: lambda x: 1 / apply("sqrt", x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


def power(base: Expr, exponent: Expr) -> Expr:
    known = exponent.args[0] if exponent.op == "constant" else None
    if known in _POWERS and (base.dtype.is_float or known >= 0):
        return _POWERS[known](base)
    if base.dtype.is_float:
        return apply("pow", base, exponent)
    result, square = constant(1, base.dtype), base
    for bit in range(8 * base.dtype.itemsize if known is None else max(known.bit_length(), 1)):
        result = where((apply("shift_right", exponent, bit) & 1).ne(0), result * square, result)
        square = square * square
    return where((exponent < 0) & abs(base).ne(1), 0, result)


@operator("aten.pow.Tensor_Tensor", "aten.pow.Tensor_Scalar", "aten.pow.Scalar")
def pow_(x: Value, exponent: Value) -> Tensor:
    return pointwise(power, x, exponent, rule=number_type)


def hypot(a: Expr, b: Expr) -> Expr:
    large, small = apply("maximum", abs(a), abs(b)), apply("minimum", abs(a), abs(b))
    ratio = where(large.eq(0), 0, small / large)
    infinite = abs(a).eq(float("inf")) | abs(b).eq(float("inf"))
    return where(infinite, float("inf"), large * apply("sqrt", apply("fma", ratio, ratio, 1)))


def _next_after(a: Expr, b: Expr) -> Expr:
    bits = a.bitcast(DType.int32 if a.dtype is DType.float32 else DType.int64)
    moved = where((a < b) ^ (a < 0), bits + 1, bits - 1).bitcast(a.dtype)
    smallest = apply("copysign", constant(1, bits.dtype).bitcast(a.dtype), b)
    return where(a.ne(a) | b.ne(b), a + b, where(a.eq(b), b, where(a.eq(0), smallest, moved)))


@operator("aten.nextafter")
def nextafter(x: Tensor, other: Tensor) -> Tensor:
    if float_type(x, other).is_half:
        raise Unsupported("the neighbours of a 16-bit float are not those of its float32")
    return pointwise(_next_after, x, other, rule=float_type)


def _ignoring_nan(op: str, a: Expr, b: Expr) -> Expr:
    return where(a.ne(a), b, where(b.ne(b), a, apply(op, a, b)))


def _shift_type(*values: Value) -> DType:
    number_type(*values)
    return bits_type(*values)


def _truth_type(*_: Value) -> DType:
    return DType.bool


def binary(x: Value, other: Value, function: Binary, rule: Callable[..., DType] = result_type) -> Tensor:
    return pointwise(function, x, other, rule=rule)


operator(*_overloads("eq"), function=Expr.eq)(binary)
operator(*_overloads("ne"), function=Expr.ne)(binary)
operator(*_overloads("lt"), function=Expr.__lt__)(binary)
operator(*_overloads("le"), function=Expr.__le__)(binary)
operator(*_overloads("gt"), function=Expr.__gt__)(binary)
operator(*_overloads("ge"), function=Expr.__ge__)(binary)
operator("aten.maximum", function=partial(apply, "maximum"))(binary)
operator("aten.minimum", function=partial(apply, "minimum"))(binary)
operator("aten.fmax", function=partial(_ignoring_nan, "maximum"))(binary)
operator("aten.fmin", function=partial(_ignoring_nan, "minimum"))(binary)
operator("aten.atan2", function=partial(apply, "atan2"), rule=float_type)(binary)
operator("aten.hypot", function=hypot, rule=float_type)(binary)
operator("aten.ldexp.Tensor", function=lambda a, b: a * apply("exp2", b), rule=float_type)(binary)
operator(*_overloads("copysign"), function=partial(apply, "copysign"), rule=float_type)(binary)
operator(*_overloads("fmod"), function=_truncated_remainder, rule=number_type)(binary)
operator(*_overloads("remainder"), "aten.remainder.Scalar_Tensor", function=_remainder, rule=number_type)(
    binary
)

for _op in ("and", "or", "xor"):
    _names = [*_overloads(f"bitwise_{_op}"), f"aten.bitwise_{_op}.Scalar_Tensor"]
    operator(*_names, function=partial(apply, _op), rule=bits_type)(binary)
    operator(f"aten.logical_{_op}", function=partial(apply, _op), rule=_truth_type)(binary)

for _side in ("left", "right"):
    _names = [f"aten.bitwise_{_side}_shift.{kind}" for kind in ("Tensor", "Tensor_Scalar", "Scalar_Tensor")]
    _names += _overloads(f"__{_side[0]}shift__")
    operator(*_names, function=partial(apply, f"shift_{_side}"), rule=_shift_type)(binary)


@operator("aten.addcmul")
def addcmul(x: Tensor, tensor1: Tensor, tensor2: Tensor, value: Scalar) -> Tensor:
    return pointwise(lambda a, b, c: a + times(b, value) * c, x, tensor1, tensor2)


@operator("aten.addcdiv")
def addcdiv(x: Tensor, tensor1: Tensor, tensor2: Tensor, value: Scalar) -> Tensor:
    return pointwise(lambda a, b, c: a + times(b, value) / c, x, tensor1, tensor2, rule=float_type)


@operator("aten.lerp.Scalar", "aten.lerp.Tensor")
def lerp(x: Tensor, end: Tensor, weight: Value) -> Tensor:
    def between(a: Expr, b: Expr, t: Expr) -> Expr:
        near = abs(t) < 0.5
        return apply("fma", where(near, t, t - 1), b - a, where(near, a, b))

    return pointwise(between, x, end, weight, rule=float_type)


@operator(
    *(f"aten.clamp{side}.{overload}" for side in ("", "_min", "_max") for overload in ("default", "Tensor"))
)
def clamp(x: Tensor, min: Value | None = None, max: Value | None = None) -> Tensor:
    bounds = {op: bound for op, bound in (("maximum", min), ("minimum", max)) if bound is not None}

    def clamped(value: Expr, *limits: Expr) -> Expr:
        for op, limit in zip(bounds, limits):
            value = apply(op, value, limit)
        return value

    return pointwise(clamped, x, *bounds.values())


def _pick(condition: Tensor, then: Value, otherwise: Value, dtype: DType) -> Tensor:
    operands, dtypes = [condition, then, otherwise], [DType.bool, dtype, dtype]
    return elementwise(lambda *elements: where(*elements).to(dtype), operands, dtypes)


@operator("aten.where.self", "aten.where.ScalarSelf", "aten.where.ScalarOther", "aten.where.Scalar")
def where_(condition: Tensor, x: Value, other: Value) -> Tensor:
    return _pick(condition, x, other, result_type(x, other))


@operator(*_overloads("masked_fill"))
def masked_fill(x: Tensor, mask: Tensor, value: Value) -> Tensor:
    require(not isinstance(value, Tensor) or value.rank == 0, "the value to fill with must be a scalar")
    return _pick(mask, value, x, x.dtype)
