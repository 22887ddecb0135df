"""The values that a graph's names stand for, and how each passes through the driver as one real array."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from firebrick.errors import CompileError
from firebrick.graph import DType, Shape, Size, Sym
from firebrick.graph.reals import Real
from firebrick.ops.limits import MAX_INTEGER
from firebrick.ops.recorder import recorder
from firebrick.tensor import Expr, Tensor, as_expr, choose, compute

PARTS = {DType.complex64: DType.float32, DType.complex128: DType.float64}


@dataclass(frozen=True)
class Truth:
    """A Python bool that is known only at run time."""

    condition: Sym


@dataclass(frozen=True)
class Complex:
    """A complex tensor, as two real ones of the same shape and type."""

    real: Tensor
    imag: Tensor

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def dtype(self) -> DType:
        return DType.complex128 if self.real.dtype is DType.float64 else DType.complex64


# An `Expr` is a Python float that comes from data.
Value: TypeAlias = "Tensor | Complex | Truth | float | Sym | Real | Expr"


def truth(condition: Size) -> bool | Truth:
    return Truth(condition) if isinstance(condition, Sym) else bool(condition)


def interleaved(z: Complex) -> Tensor:
    return compute((*z.shape, 2), lambda at: choose(at[-1], z.imag[at[:-1]], z.real[at[:-1]]))


def parted(pairs: Tensor) -> Complex:
    return Complex(*(compute(pairs.shape[:-1], lambda at: pairs[(*at, part)]) for part in (0, 1)))


def dtype_of(value: Any) -> DType:
    if isinstance(value, Tensor | Complex):
        return value.dtype
    if isinstance(value, bool | Truth):
        return DType.bool
    if isinstance(value, int | Sym):
        return DType.int64
    if isinstance(value, float | Real | Expr):
        return DType.float64
    raise CompileError(f"expected a tensor or a number, not {value!r}")


def is_scalar(value: Value) -> bool:
    return not isinstance(value, Tensor | Complex)


def packed(value: Value) -> Tensor:
    """A value as a real tensor. A scalar has no dimensions, and a complex tensor a last one of 2."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Complex):
        return interleaved(value)
    number = value.condition if isinstance(value, Truth) else value
    return compute((), lambda _: as_expr(number, dtype_of(value)))


def unpacked(tensor: Tensor, like: Value) -> Value:
    """The reverse of `packed`, for a tensor that lies in a slot."""
    if isinstance(like, Tensor | Complex):
        return parted(tensor) if isinstance(like, Complex) else tensor
    return item(tensor[()])


def item(element: Expr) -> Value:
    """An element as a Python number. The driver reads integers and bools, so that they can be sizes."""
    if element.dtype.is_float:
        return element.to(DType.float64)
    if element.op == "size" and element.dtype is DType.int64:
        known: Sym = element.args[0]
        return known
    least, most = map(int, element.dtype.limits)
    size = recorder().size_from(element, max(least, -MAX_INTEGER), min(most, MAX_INTEGER))
    return truth(size) if element.dtype is DType.bool else size
