"""Expressions: the value of one element, as a hash-consed DAG over reads at symbolic indices.

Nothing is promoted here: the operands of an operation have one type, and plain numbers take it on. There
is no arithmetic on 16-bit floats; cast them to float32 and back.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from firebrick.graph import sizes
from firebrick.graph.dtypes import DType
from firebrick.graph.reals import Real
from firebrick.graph.sizes import Axis, Shape, Size, Sym
from firebrick.graph.terms import Term, intern, walk

if TYPE_CHECKING:
    from firebrick.tensor.forms import Tensor

Operand: TypeAlias = "Expr | float | Sym | Real"
Combine = Literal["add", "mul", "maximum", "minimum"]

COMPARISONS = frozenset({"eq", "ne", "lt", "le"})
# Arithmetic on positions, as in masks built from `arange`, stays symbolic, where much of it can be proven.
_ON_SIZES: dict[str, Callable[..., Size]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "eq": sizes.equal,
    "lt": operator.lt,
    "le": operator.le,
}


class Expr(Term):
    """`op` names one of the functions below, or an elementwise operation for `apply`."""

    __slots__ = ("dtype",)

    def __init__(self, op: str, dtype: DType, args: tuple[Any, ...]) -> None:
        super().__init__(op, args)
        self.dtype = dtype
        if op == "reduce":
            axes = args[2:]
            self.symbols = self.symbols.difference(axes).union(*(sizes.symbols(a.extent) for a in axes))

    def rebuilt(self, args: tuple[Any, ...]) -> Expr:
        if self.op == "size":
            return as_expr(args[0], self.dtype)
        if self.op == "choose" and isinstance(args[0], int):
            taken: Expr = args[1] if args[0] else args[2]
            return taken
        return _make(self.op, self.dtype, *args)

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}>"

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return apply("div", other, self)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __and__(self, other: Operand) -> Expr:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return apply("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return apply("xor", self, other)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __lt__(self, other: Operand) -> Expr:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return apply("le", other, self)

    def eq(self, other: Operand) -> Expr:
        return apply("eq", self, other)

    def ne(self, other: Operand) -> Expr:
        return apply("ne", self, other)

    def to(self, dtype: DType) -> Expr:
        if dtype is self.dtype:
            return self
        if self.op == "constant" and (dtype.is_float or not self.dtype.is_float):
            return constant(self.args[0], dtype)
        return _make("cast", dtype, self)

    def bitcast(self, dtype: DType) -> Expr:
        assert dtype.itemsize == self.dtype.itemsize
        return self if dtype is self.dtype else _make("bitcast", dtype, self)


class Lookup(Sym):
    """An index that comes from data. Outside `range(extent)`, it reads as 0 and the call fails."""

    __slots__ = ()

    def rebuilt(self, args: tuple[Any, ...]) -> Size:
        return lookup(*args)

    def __repr__(self) -> str:
        return f"lookup(below {self.args[1]})"


def _make(op: str, dtype: DType, *args: Any) -> Expr:
    return intern((Expr, op, dtype, args), lambda: Expr(op, dtype, args))


def constant(value: float, dtype: DType) -> Expr:
    """A number, rounded or wrapped as a cast to the type would."""
    if dtype.is_integer:
        least, most = map(int, dtype.limits)
        value = (int(value) - least) % (most - least + 1) + least
    elif dtype.is_float:
        with np.errstate(over="ignore"):
            value = float(dtype.numpy.type(float(value)))
    else:
        value = bool(value)
    # Keyed by its text, since 0.0 == -0.0 and NaN != NaN.
    return intern((Expr, repr(value), dtype), lambda: Expr("constant", dtype, (value,)))


def as_expr(value: Operand, dtype: DType) -> Expr:
    """An expression, a number or a size, cast to the type."""
    if isinstance(value, Sym | Real):
        value = _make("size", DType.int64 if isinstance(value, Sym) else DType.float64, value)
    return value.to(dtype) if isinstance(value, Expr) else constant(value, dtype)


def _alike(operands: Sequence[Operand]) -> list[Expr]:
    dtypes = {operand.dtype for operand in operands if isinstance(operand, Expr)}
    assert len(dtypes) == 1, f"operands must have one type, not {dtypes}"
    return [as_expr(operand, *dtypes) for operand in operands]


def apply(op: str, *operands: Operand) -> Expr:
    """An elementwise operation, named as in `lang.elementwise.OPERATIONS`."""
    args = _alike(operands)
    assert not args[0].dtype.is_half, "16-bit floats are for storage only"
    dtype = DType.bool if op in COMPARISONS else args[0].dtype
    if op in _ON_SIZES and None not in (known := [_as_size(arg) for arg in args]):
        size = _ON_SIZES[op](*known)
        if max(-sizes.low(size), sizes.high(size)) < 2**63:
            return as_expr(size, dtype)
    if op == "and" and dtype is DType.bool and constant(True, dtype) in args:
        return args[args[0].op == "constant" and args[0].args[0]]
    return _make(op, dtype, *args)


def _as_size(value: Expr) -> Size | None:
    return value.args[0] if value.dtype is DType.int64 and value.op in ("size", "constant") else None


def where(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    """One of two values. Both are computed, so both must be safe to read."""
    assert condition.dtype is DType.bool
    a, b = _alike([then, otherwise])
    if condition.op == "constant":
        return a if condition.args[0] else b
    return _make("where", a.dtype, condition, a, b)


def choose(condition: Size, then: Operand, otherwise: Operand) -> Expr:
    """One of two values, by a condition on indices. The other is not read, and may lie out of bounds."""
    a, b = _alike([then, otherwise])
    if isinstance(condition, int):
        return a if condition else b
    return a if a is b else _make("choose", a.dtype, condition, a, b)


def read(tensor: Tensor, index: Sequence[Size]) -> Expr:
    assert len(index) == len(tensor.shape), f"{len(index)} indices for the shape {tensor.shape}"
    return _make("read", tensor.dtype, tensor, *(0 if n == 1 else i for i, n in zip(index, tensor.shape)))


def checked(element: Expr, index: Sequence[Size]) -> Expr:
    """An element whose indices from data are checked, even where it turns out not to depend on them."""
    lookups = [term for term in walk(*index, prune="lookup") if term.op == "lookup"]
    return _make("checked", element.dtype, element, *lookups) if lookups else element


def lookup(value: Expr, extent: Size, message: str) -> Size:
    """`value` as an index into a dimension that is not empty. `message` names the operation for the error."""
    args = (value.to(DType.int64), extent, message)
    known = _as_size(args[0])
    if known is not None and sizes.holds(sizes.within(known, extent)):
        return known
    return intern((Lookup, args), lambda: Lookup("lookup", args, 0, max(sizes.high(extent) - 1, 0)))


def ensure(condition: Expr, message: str, value: Expr) -> Expr:
    """`value`. Wherever the condition does not hold, the call fails with this message."""
    assert condition.dtype is DType.bool
    return _make("ensure", value.dtype, value, condition, message)


def neutral(combine: Combine, dtype: DType) -> Expr:
    """The result of combining nothing."""
    least, most = dtype.limits
    return constant({"add": 0, "mul": 1, "maximum": least, "minimum": most}[combine], dtype)


def new_axes(shape: Sequence[Size], prefix: str = "i") -> tuple[tuple[Axis, ...], Shape]:
    """An axis per dimension, and the index that they make, which is 0 along dimensions of size 1."""
    axes = tuple(Axis(extent, f"{prefix}{d}") for d, extent in enumerate(shape))
    return axes, tuple(0 if axis.extent == 1 else axis for axis in axes)


def reduce(combine: Combine, shape: Sequence[Size], element: Callable[[Shape], Expr]) -> Expr:
    """`element` combined over every index of the shape. NaN wins a maximum or a minimum."""
    axes, index = new_axes(shape, "r")
    body = element(index)
    assert not body.dtype.is_half, "16-bit floats are for storage only"
    if 0 in shape:
        return neutral(combine, body.dtype)
    looped = [axis for axis in axes if axis.extent != 1]
    return _make("reduce", body.dtype, combine, body, *looped) if looped else body
