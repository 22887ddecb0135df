"""Code that computes symbolic sizes."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import add, mul, sub, truediv
from typing import Any

from firebrick.graph import DType, Shape, Size, Sym, sizes
from firebrick.graph.reals import FLOOR_LIMIT, Number, Real
from firebrick.graph.terms import Term
from firebrick.lang.values import Value, const, greater, integer, intrinsic, lesser, select

_REAL: dict[str, Callable[..., Value]] = {
    "add": add,
    "sub": sub,
    "mul": mul,
    "div": truediv,
    "sqrt": lambda x: intrinsic("sqrt", x),
}


class Sizes:
    """Computes sizes from the values of their symbols, each once. Use a `child` inside a block."""

    def __init__(self, known: dict[Any, Value]) -> None:
        self.known: dict[Term, Value] = known

    def child(self) -> Sizes:
        return Sizes(dict(self.known))

    def size(self, size: Size) -> Value:
        """An int64, which is a vector if one of the symbols is."""
        if isinstance(size, int):
            return integer(size)
        if size not in self.known:
            self.known[size] = self._compute(size)
        return self.known[size]

    def condition(self, condition: Size) -> Value:
        """A bool."""
        if isinstance(condition, Sym) and len(terms := sizes.terms(condition)) == 1:
            factors = next(iter(terms))
            if len(factors) > 1:
                return reduce(Value.__and__, map(self.condition, factors))
        return self.size(condition).ne(0)

    def real(self, number: Number) -> Value:
        """A float64."""
        if isinstance(number, Real):
            return _REAL[number.op](*map(self.real, number.args))
        return (
            self.size(number).to(DType.float64) if isinstance(number, Sym) else const(number, DType.float64)
        )

    def _compute(self, size: Sym) -> Value:
        if size.op == "polynomial":
            # Old symbols belong to outer loops: summing them first lets LLVM hoist their part.
            ordered = sorted(
                sizes.terms(size).items(), key=lambda t: t[0][-1].serial if t[0] else float("inf")
            )
            products: list[Shape] = [m if c == 1 and m else (c, *m) for m, c in ordered]
            return reduce(add, (reduce(mul, map(self.size, factors)) for factors in products))
        if size.op == "floor":
            x = lesser(greater(self.real(size.args[0]), -FLOOR_LIMIT), FLOOR_LIMIT)
            whole = x.to(DType.int64)
            return whole - (whole.to(DType.float64) > x).to(DType.int64)
        assert size.op != "symbol", f"the symbol {size} has no value here"
        values = [self.size(arg) for arg in size.args]
        if size.op == "floordiv":
            return _floordiv(values[0], values[1], *size.args)
        if size.op in ("min", "max"):
            return (lesser if size.op == "min" else greater)(*values)
        return (values[0].eq(0) if size.op == "zero" else values[0] >= 0).to(DType.int64)


def _floordiv(a: Value, b: Value, top: Size, divisor: Size) -> Value:
    if isinstance(divisor, int) and divisor.bit_count() == 1:
        return a >> divisor.bit_length() - 1
    if isinstance(divisor, Sym):
        b = greater(b, 1)
    # Unsigned 32-bit division is the fastest by far, and vectorises for a constant divisor.
    narrow = max(sizes.high(top), -sizes.low(top), sizes.high(divisor)) < 2**32
    unsigned = DType.uint32 if narrow else DType.uint64

    def divided(x: Value) -> Value:
        return (x.to(unsigned) // b.to(unsigned)).to(DType.int64)

    if sizes.low(top) >= 0:
        return divided(a)
    flip = select(a < 0, integer(-1), 0)
    return divided(a ^ flip) ^ flip
