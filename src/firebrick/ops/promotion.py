"""Torch's rules for the type of a result, and the map that applies them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from firebrick.graph import DType, Shape, Sym
from firebrick.ops.registry import Scalar, Unsupported, Value
from firebrick.ops.shapes import broadcast, broadcast_shape
from firebrick.tensor import Expr, Tensor, as_expr, compute

_WIDER_SIGNED = {1: DType.int16, 2: DType.int32, 4: DType.int64}


def _category(dtype: DType) -> int:
    return 2 if dtype.is_float else 1 if dtype.is_integer else 0


def promote(a: DType, b: DType) -> DType:
    """The narrowest type that serves for both."""
    if _category(a) != _category(b):
        return max(a, b, key=_category)
    if a is not b and a.is_half and b.is_half:
        return DType.float32
    if a.kind != b.kind:
        signed, unsigned = (a, b) if a.kind == "signed" else (b, a)
        return signed if signed.itemsize > unsigned.itemsize else _WIDER_SIGNED[unsigned.itemsize]
    return a if a.itemsize >= b.itemsize else b


def dtype_of(value: Value) -> DType:
    if isinstance(value, Tensor):
        return value.dtype
    if isinstance(value, bool):
        return DType.bool
    return DType.int64 if isinstance(value, int | Sym) else DType.float32


def result_type(*values: Value) -> DType:
    """Tensors with dimensions decide. Those without, and then numbers, count only in a higher category."""
    tiers: dict[int, list[DType]] = {}
    for value in values:
        tier = (0 if value.rank else 1) if isinstance(value, Tensor) else 2
        tiers.setdefault(tier, []).append(dtype_of(value))
    return max((reduce(promote, tiers[tier]) for tier in sorted(tiers)), key=_category)


def float_type(*values: Value) -> DType:
    """The result type of an operator that turns integers into floats."""
    dtype = result_type(*values)
    return dtype if dtype.is_float else DType.float32


def number_type(*values: Value) -> DType:
    """The result type of an operator that has no meaning for bools."""
    dtype = result_type(*values)
    if dtype is DType.bool:
        raise Unsupported("the operator takes numbers, not bools")
    return dtype


def bits_type(*values: Value) -> DType:
    """The result type of an operator that has no meaning for floats."""
    dtype = result_type(*values)
    if dtype.is_float:
        raise Unsupported(f"the operator takes integers, not {dtype}")
    return dtype


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else compute(x.shape, lambda at: x[at].to(dtype))


def times(x: Expr, factor: Scalar) -> Expr:
    """A number never widens an element, even if it comes from data."""
    return x if factor == 1 else x * as_expr(factor, x.dtype)


def widened(x: Tensor) -> Tensor:
    """A tensor of floats, in the type that its arithmetic runs in."""
    if not x.dtype.is_float:
        raise Unsupported(f"the operator takes floats, not {x.dtype}")
    return cast(x, x.dtype.computed_as)


def elementwise(function: Callable[..., Expr], operands: Sequence[Value], dtypes: Sequence[DType]) -> Tensor:
    """`function` of broadcast operands, each rounded to its type and then widened for arithmetic."""
    shape = broadcast_shape(*(operand.shape for operand in operands if isinstance(operand, Tensor)))

    def element(operand: Value, dtype: DType, at: Shape) -> Expr:
        value = broadcast(operand, shape)(at) if isinstance(operand, Tensor) else operand
        return as_expr(value, dtype).to(dtype.computed_as)

    return compute(shape, lambda at: function(*(element(*pair, at) for pair in zip(operands, dtypes))))


def pointwise(
    function: Callable[..., Expr], *operands: Value, rule: Callable[..., DType] = result_type
) -> Tensor:
    """`function` of operands promoted by the rule. A result other than a bool is rounded to that type."""
    dtype = rule(*operands)

    def rounded(*elements: Expr) -> Expr:
        result = function(*elements)
        return result if result.dtype is DType.bool else result.to(dtype)

    return elementwise(rounded, operands, [dtype] * len(operands))
