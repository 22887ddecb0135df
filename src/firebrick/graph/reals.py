"""Sizes that pass through floating point, as in `floor(n * scale)`. They use float64, as torch does."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from firebrick.graph.sizes import Size, Sym
from firebrick.graph.terms import Term, intern

Number: TypeAlias = "float | Sym | Real"

# Floors are clamped to this magnitude, so that an infinity cannot become an arbitrary integer.
FLOOR_LIMIT = 2**53

OPERATIONS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda a, b: a / b if b else a * math.inf,
    "sqrt": lambda a: math.sqrt(a) if a >= 0 else math.nan,
}


class Real(Term):
    """A float that is known only at run time, and lies in `low..high`."""

    __slots__ = ("high", "low")

    def __init__(self, op: str, args: tuple[Number, ...]) -> None:
        super().__init__(op, args)
        spans = [(float(a.low), float(a.high)) if isinstance(a, Sym | Real) else (a, a) for a in args]
        corners = [(a,) for a in spans[0]] if op == "sqrt" else [(a, b) for a in spans[0] for b in spans[1]]
        ends = [OPERATIONS[op](*corner) for corner in corners]
        if any(map(math.isnan, ends)) or (op == "div" and spans[1][0] <= 0 <= spans[1][1]):
            ends = [-math.inf, math.inf]
        self.low: float = min(ends)
        self.high: float = max(ends)

    def rebuilt(self, args: tuple[Any, ...]) -> float | Real:
        return real(self.op, *args)

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, self.args))})"


class Floor(Sym):
    __slots__ = ()

    def rebuilt(self, args: tuple[Any, ...]) -> Size:
        return floor(*args)


def real(op: str, *args: Number) -> float | Real:
    args = tuple(a if isinstance(a, Term) else float(a) for a in args)
    if not any(isinstance(a, Term) for a in args):
        return OPERATIONS[op](*args)
    return intern((Real, op, args), lambda: Real(op, args))


def floor(x: Number) -> Size:
    if isinstance(x, Sym):
        return x
    if not isinstance(x, Real):
        return math.floor(min(FLOOR_LIMIT, max(-FLOOR_LIMIT, x)))
    least, most = (math.floor(min(FLOOR_LIMIT, max(-FLOOR_LIMIT, end))) for end in (x.low, x.high))
    return least if least == most else intern((Floor, x), lambda: Floor("floor", (x,), least, most))
