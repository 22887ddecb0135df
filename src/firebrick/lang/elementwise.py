"""What each elementwise operation of a tensor expression computes, on scalars and vectors alike."""

from __future__ import annotations

import operator
from collections.abc import Callable

from firebrick.graph import DType
from firebrick.lang import half, math
from firebrick.lang.values import UNSIGNED, Value, bits, greater, intrinsic, lesser, select


def cast(value: Value, dtype: DType) -> Value:
    """A conversion as torch does it. A 16-bit float comes back as the float32 that equals it."""
    if dtype.is_half:
        return half.widen(half.narrow(value.to(DType.float32), dtype), dtype)
    if value.dtype.is_float and dtype.is_integer and dtype.itemsize < 8 and dtype is not DType.int32:
        return value.to(DType.int64).to(dtype)
    return value.to(dtype)


def maximum(a: Value, b: Value) -> Value:
    """NaN if either is."""
    return select(a.ne(a), a, greater(a, b)) if a.dtype.is_float else greater(a, b)


def minimum(a: Value, b: Value) -> Value:
    """NaN if either is."""
    return select(a.ne(a), a, lesser(a, b)) if a.dtype.is_float else lesser(a, b)


def _divide(a: Value, b: Value) -> Value:
    """Integers truncate. Dividing one by 0 gives an arbitrary value, not a trap."""
    if a.dtype.is_float:
        return a / b
    if a.dtype.kind != "signed":
        return a // select(b.eq(0), 1, b)
    return select(b.eq(-1), -a, a // select(b.eq(0) | b.eq(-1), 1, b))


def _too_far(count: Value) -> Value:
    return count.to(UNSIGNED[count.dtype.itemsize]) >= bits(count.dtype)


def _shift_right(a: Value, count: Value) -> Value:
    fill = a >> bits(a.dtype) - 1 if a.dtype.kind == "signed" else 0
    return select(_too_far(count), fill, a >> count)


OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": lambda a, b: a | b if a.dtype is DType.bool else a + b,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "neg": operator.neg,
    "abs": abs,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": lambda a, count: select(_too_far(count), 0, a << count),
    "shift_right": _shift_right,
    "eq": Value.eq,
    "ne": Value.ne,
    "lt": operator.lt,
    "le": operator.le,
    # Swapped, so that the test for NaN falls on the second operand, and folds away for a constant bound.
    "maximum": lambda a, b: maximum(b, a),
    "minimum": lambda a, b: minimum(b, a),
    "fma": lambda a, b, c: intrinsic("fmuladd", a, b, c),
    "sqrt": lambda x: intrinsic("sqrt", x),
    "copysign": lambda a, b: intrinsic("copysign", a, b),
    **math.FUNCTIONS,
}
