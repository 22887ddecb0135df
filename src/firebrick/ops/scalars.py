"""Arithmetic on sizes and Python numbers, with Python's meaning."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from firebrick.errors import CompileError
from firebrick.graph import DType, Size, Sym, reals, sizes
from firebrick.graph.reals import Real, real
from firebrick.ops.recorder import recorder
from firebrick.ops.registry import lower_node, operator
from firebrick.ops.values import Value, packed, truth
from firebrick.tensor import Expr, Tensor, apply, as_expr, choose, require, where

Number: TypeAlias = float | Sym | Real | Expr

# Powers of sizes are written out as products. No larger one of 2 or more fits in an integer.
MAX_EXPONENT = 63


def _is_size(*numbers: Number) -> bool:
    return all(isinstance(number, int | Sym) for number in numbers)


def _on_data(op: str, *numbers: Number) -> Expr:
    return apply(op, *(as_expr(number, DType.float64) for number in numbers))


def _in_floats(op: str, *numbers: Any) -> Number:
    return _on_data(op, *numbers) if any(isinstance(n, Expr) for n in numbers) else real(op, *numbers)


def decided(flag: Expr) -> Size:
    return recorder().size_from(flag, 0, 1)


def nonzero(a: Number | Tensor) -> Size:
    """A number, or a tensor of one element, as a condition."""
    if isinstance(a, Tensor):
        return decided(sole_element(a).to(DType.bool))
    if isinstance(a, Sym) and a.low >= 0 and a.high <= 1:
        return a
    return 1 - _equal(a, 0)


def _at_least(a: Any, b: Any) -> Size:
    if isinstance(a, Expr) or isinstance(b, Expr):
        return decided(_on_data("le", b, a))
    if _is_size(a, b):
        return sizes.nonnegative(a - b)
    if isinstance(a, int | float) and isinstance(b, int | float):
        return int(a >= b)
    return sizes.nonnegative(reals.floor(real("sub", a, b)))


def _above(a: Number, b: Number) -> Size:
    if isinstance(a, Expr) or isinstance(b, Expr):
        return decided(_on_data("lt", b, a))
    return 1 - _at_least(b, a)


def _equal(a: Any, b: Any) -> Size:
    if isinstance(a, Expr) or isinstance(b, Expr):
        return decided(_on_data("eq", a, b))
    return sizes.equal(a, b) if _is_size(a, b) else _at_least(a, b) * _at_least(b, a)


def add(a: Any, b: Any) -> Number:
    return sizes.total((a, b)) if _is_size(a, b) else _in_floats("add", a, b)


def multiply(a: Any, b: Any) -> Number:
    return sizes.product((a, b)) if _is_size(a, b) else _in_floats("mul", a, b)


def negate(a: Number) -> Number:
    return multiply(a, -1)


def divide(a: Number, b: Number) -> Number:
    if not isinstance(b, Expr):
        require(nonzero(b), "division by zero")
    return _in_floats("div", a, b)


def floor_divide(a: Any, b: Any) -> Number:
    if not _is_size(a, b):
        if _divides_safely(a, b):
            return to_float(floor(divide(a, b)))
        return _as_tensors("aten.floor_divide.default", a, b)
    require(nonzero(b), "division by zero")
    sign = 2 * sizes.nonnegative(b) - 1
    return sizes.floordiv(a * sign, b * sign)


def modulo(a: Number, b: Number) -> Number:
    if _divides_safely(a, b):
        return add(a, negate(multiply(b, floor_divide(a, b))))
    return _as_tensors("aten.remainder.Tensor", a, b)


def _divides_safely(a: Number, b: Number) -> bool:
    """Whether `a / b` cannot round up to an integer, as `1 / 0.1` does although `1 // 0.1` is 9."""
    plain = isinstance(b, int | Sym) or (isinstance(b, float) and (b * 1024).is_integer())
    return plain and not isinstance(a, Expr)


def _as_tensors(op: str, a: Number, b: Number) -> Number:
    (result,) = lower_node(op, {"self": packed(to_float(a)), "other": packed(to_float(b))})
    element: Expr = result[()]
    return element


def power(a: Number, b: Number) -> Number:
    if isinstance(b, int) and 0 <= b <= MAX_EXPONENT:
        result: Number = 1 if _is_size(a) else 1.0
        for _ in range(b):
            result = multiply(result, a)
        return result
    if isinstance(a, int | float) and isinstance(b, int | float):
        return math.pow(a, b)
    if b == 0.5:
        return _in_floats("sqrt", a)
    exact = _on_data("pow", a, b)
    natural = _is_size(a) and isinstance(b, Sym) and b.low >= 0
    return _rounded("round", exact) if natural else exact


def _rounded(op: str, a: Expr) -> Size:
    # NaN and the infinities become a value that fails the driver's check of the range.
    limit = reals.FLOOR_LIMIT
    return recorder().size_from(where(abs(a) <= limit, apply(op, a), 2.0 * limit), -limit, limit)


def floor(a: Number) -> Size:
    if isinstance(a, Expr):
        return _rounded("floor", a)
    return math.floor(a) if isinstance(a, int | float) else reals.floor(a)


def ceil(a: Number) -> Size:
    return -floor(negate(a))


def trunc(a: Number) -> Size:
    if isinstance(a, Expr):
        return _rounded("trunc", a)
    return sizes.maximum(floor(a), 0) + sizes.minimum(ceil(a), 0)


def round_to_even(a: Number) -> Size:
    if isinstance(a, Expr):
        return _rounded("round", a)
    below = floor(a)
    if _is_size(a):
        return below
    fraction = add(a, -below)
    return below + sizes.maximum(_above(fraction, 0.5), _at_least(fraction, 0.5) * (below % 2))


def to_float(a: Number) -> Number:
    return multiply(a, 1.0)


def _extreme(op: str, a: Any, b: Any) -> Number:
    if _is_size(a, b):
        return (sizes.maximum if op == "maximum" else sizes.minimum)(a, b)
    if isinstance(a, Expr) or isinstance(b, Expr):
        return _on_data(op, a, b)
    return _chosen(_at_least(a, b) if op == "maximum" else _at_least(b, a), a, b)


def _chosen(condition: Size, a: Number, b: Number) -> Number:
    if isinstance(condition, int):
        return a if condition else b
    # Weighing both sides keeps the result usable as a size, but would turn an infinity into NaN.
    if any(isinstance(n, Expr) or (isinstance(n, float) and not math.isfinite(n)) for n in (a, b)):
        return choose(condition, as_expr(a, DType.float64), b)
    return add(multiply(a, condition), multiply(b, 1 - condition))


_UNARY: dict[str, Callable[[Number], Value]] = {
    "neg": negate,
    "abs": lambda a: _extreme("maximum", a, negate(a)),
    "not": lambda a: truth(1 - nonzero(a)),
    "floor": floor,
    "ceil": ceil,
    "trunc": trunc,
    "int": trunc,
    "round": round_to_even,
    "float": to_float,
    "sqrt": lambda a: _in_floats("sqrt", a),
}
_BINARY: dict[str, Callable[[Number, Number], Value]] = {
    "add": add,
    "sub": lambda a, b: add(a, negate(b)),
    "mul": multiply,
    "truediv": divide,
    "floordiv": floor_divide,
    "mod": modulo,
    "pow": power,
    "eq": lambda a, b: truth(_equal(a, b)),
    "ne": lambda a, b: truth(1 - _equal(a, b)),
    "ge": lambda a, b: truth(_at_least(a, b)),
    "le": lambda a, b: truth(_at_least(b, a)),
    "gt": lambda a, b: truth(_above(a, b)),
    "lt": lambda a, b: truth(_above(b, a)),
    "and": lambda a, b: truth(_flag(a) * _flag(b)),
    "or": lambda a, b: truth(sizes.maximum(_flag(a), _flag(b))),
    "min": lambda a, b: _extreme("minimum", a, b),
    "max": lambda a, b: _extreme("maximum", a, b),
}


def _flag(a: Number) -> Size:
    if not isinstance(a, int | Sym):
        raise CompileError(f"expected a bool, not {a!r}")
    require(sizes.within(a, 2), "`&` and `|` on Python numbers are supported for bools only")
    return sizes.minimum(sizes.maximum(a, 0), 1)


def _register(name: str) -> None:
    @operator(f"scalar.{name}")
    def _(a: Number, b: Number | None = None) -> Value:
        result = _UNARY[name](a) if b is None else _BINARY[name](a, b)
        require(not isinstance(result, int) or -(2**63) <= result < 2**63, "the result exceeds 64 bits")
        return result


for _name in (*_UNARY, *_BINARY):
    _register(_name)


@operator("scalar.ite")
def either(a: Number, b: Number, c: Number) -> Number:
    """`b if a else c`."""
    return _chosen(nonzero(a), b, c)


def sole_element(x: Tensor) -> Expr:
    for extent in x.shape:
        require(sizes.equal(extent, 1), "only a tensor of one element can become a Python number")
    return x[(0,) * x.rank]
