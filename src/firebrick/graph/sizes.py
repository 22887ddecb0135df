"""Symbolic integers, for sizes, indices and conditions. A plain `int` is the constant case.

A size is a polynomial over atoms: symbols, floor divisions, minima, maxima and comparisons. A condition
is a size that is 0 or 1, so `a * b` is "and" and `1 - a` is "not". `==` compares structure, and is true
only for sizes that are always equal; `equal` makes the condition.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from firebrick.graph.terms import Term, intern, substitute

Monomial: TypeAlias = "tuple[Sym, ...]"
Size: TypeAlias = "int | Sym"
Shape: TypeAlias = "tuple[Size, ...]"

# How many atoms a proof may eliminate in turn. An unproven truth only costs a check at run time.
PROOF_DEPTH = 6


class Sym(Term):
    """An integer that is known only at run time, and lies in `low..high`."""

    __slots__ = ("high", "low")

    def __init__(self, op: str, args: tuple[Any, ...], low: int, high: int) -> None:
        super().__init__(op, args)
        self.low, self.high = low, high

    def rebuilt(self, args: tuple[Any, ...]) -> Size:
        size: Size = OPERATIONS[self.op](*args)
        return size

    def __repr__(self) -> str:
        if self.op == "floordiv":
            return "({} // {})".format(*(f"({a})" if isinstance(a, Polynomial) else a for a in self.args))
        if self.op in ("nonnegative", "zero"):
            return f"({self.args[0]} {'==' if self.op == 'zero' else '>='} 0)"
        return f"{self.op}({', '.join(map(repr, self.args))})"

    def __add__(self, other: Size) -> Size:
        return total((self, other)) if isinstance(other, int | Sym) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | Sym):
            return NotImplemented
        product: dict[Monomial, int] = {}
        for left, a in terms(self).items():
            for right, b in terms(other).items():
                monomial = tuple(sorted(left + right, key=_age)) if left and right else left + right
                product[monomial] = product.get(monomial, 0) + a * b
        return polynomial(product)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if isinstance(other, int | Sym) else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return floordiv(other, self)

    # A remainder is written with its quotient, so that splitting an index and joining it again cancels.
    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: Size) -> Size:
        return other - self * (other // self)

    def __ge__(self, other: Size) -> Size:
        return nonnegative(self - other)

    def __gt__(self, other: Size) -> Size:
        return nonnegative(self - other - 1)

    def __le__(self, other: Size) -> Size:
        return nonnegative(other - self)

    def __lt__(self, other: Size) -> Size:
        return nonnegative(other - self - 1)


class Symbol(Sym):
    """A named unknown. `typical` is the value that schedules are tuned for."""

    __slots__ = ("name", "typical")

    def __init__(self, name: str, low: int, high: int, typical: int | None = None) -> None:
        super().__init__("symbol", (), low, high)
        self.name = name
        self.typical = (
            max(low, min(high, math.isqrt(max(low, 1) * max(high, 1)))) if typical is None else typical
        )
        self.symbols = frozenset((self,))

    def __repr__(self) -> str:
        return self.name


class Axis(Symbol):
    """An index that runs over `range(extent)`."""

    __slots__ = ("extent",)

    def __init__(self, extent: Size, name: str = "i") -> None:
        super().__init__(name, 0, max(high(extent) - 1, 0), 0)
        self.extent = extent


class Polynomial(Sym):
    __slots__ = ("terms",)

    def __init__(self, terms: dict[Monomial, int]) -> None:
        least = most = 0
        for monomial, coefficient in terms.items():
            ends = [coefficient]
            for atom in monomial:
                ends = [end * bound for end in (min(ends), max(ends)) for bound in (atom.low, atom.high)]
            least, most = least + min(ends), most + max(ends)
        super().__init__("polynomial", tuple(dict.fromkeys(a for m in terms for a in m)), least, most)
        self.terms = terms

    def rebuilt(self, args: tuple[Any, ...]) -> Size:
        new = dict(zip(self.args, args))
        return total(product([c, *(new[atom] for atom in monomial)]) for monomial, c in self.terms.items())

    def __repr__(self) -> str:
        parts = ["*".join(map(repr, m if c == 1 and m else (c, *m))) for m, c in self.terms.items()]
        return " + ".join(parts).replace("+ -1*", "- ").replace("+ -", "- ")


def _age(atom: Sym) -> int:
    return atom.serial


def _rank(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [atom.serial for atom in reversed(monomial)]


def terms(size: Size) -> Mapping[Monomial, int]:
    """The coefficient of each product of atoms, leading term first."""
    if isinstance(size, Polynomial):
        return size.terms
    if isinstance(size, Sym):
        return {(size,): 1}
    return {(): int(size)} if size else {}


def polynomial(coefficients: Mapping[Monomial, int]) -> Size:
    items = sorted(((m, c) for m, c in coefficients.items() if c), key=lambda t: _rank(t[0]), reverse=True)
    if not items:
        return 0
    (leading, coefficient), *rest = items
    if not leading:
        return coefficient
    if not rest and coefficient == 1 and len(leading) == 1:
        return leading[0]
    return intern(tuple(items), lambda: Polynomial(dict(items)))


def atom(op: str, args: tuple[Any, ...], least: int, most: int) -> Size:
    return least if least == most else intern((op, args), lambda: Sym(op, args, least, most))


def low(size: Size) -> int:
    return size.low if isinstance(size, Sym) else size


def high(size: Size) -> int:
    return size.high if isinstance(size, Sym) else size


def symbols(size: Size) -> frozenset[Symbol]:
    return size.symbols if isinstance(size, Sym) else frozenset()


def typical(size: Size) -> int:
    """The size in a typical call, for cost models."""
    return high(substitute(size, {symbol: symbol.typical for symbol in symbols(size)}))


def largest(size: Size) -> int:
    """The size when every symbol is at its largest, for cost models."""
    return high(substitute(size, {symbol: symbol.high for symbol in symbols(size)}))


def total(sizes: Iterable[Size]) -> Size:
    sums: dict[Monomial, int] = {}
    for size in sizes:
        for monomial, coefficient in terms(size).items():
            sums[monomial] = sums.get(monomial, 0) + coefficient
    return polynomial(sums)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = size if result == 1 else result * size
    return result


def holds(condition: Size) -> bool:
    """Whether a condition is proven for every call."""
    return condition == 1


def nonnegative(size: Size) -> Size:
    if _never_negative(size):
        return 1
    return 0 if _never_negative(-size - 1) else atom("nonnegative", (size,), 0, 1)


def zero(size: Size) -> Size:
    if isinstance(size, int):
        return int(size == 0)
    if _never_negative(size - 1) or _never_negative(-size - 1):
        return 0
    if _never_negative(size) and _never_negative(-size):
        return 1
    return atom("zero", (size if next(iter(terms(size).values())) > 0 else -size,), 0, 1)


def equal(a: Size, b: Size) -> Size:
    return zero(a - b)


def within(index: Size, extent: Size) -> Size:
    return (index >= 0) * (index < extent)


def select(condition: Size, then: Size, otherwise: Size) -> Size:
    return otherwise + condition * (then - otherwise)


def minimum(a: Size, b: Size) -> Size:
    if _never_negative(b - a):
        return a
    return b if _never_negative(a - b) else atom("min", (a, b), min(low(a), low(b)), min(high(a), high(b)))


def maximum(a: Size, b: Size) -> Size:
    if _never_negative(a - b):
        return a
    return b if _never_negative(b - a) else atom("max", (a, b), max(low(a), low(b)), max(high(a), high(b)))


def ceildiv(a: Size, b: Size) -> Size:
    return (a + b - 1) // b


def round_up(a: Size, multiple: int) -> Size:
    return ceildiv(a, multiple) * multiple


def floordiv(a: Size, b: Size) -> Size:
    """Python's `//`. A divisor that may be zero or less at run time counts as 1 there: nothing traps."""
    if isinstance(b, int):
        if b < 0:
            return floordiv(-a, -b)
        if b <= 1 or isinstance(a, int):
            return a if b <= 1 else a // b
    quotient, rest = _divide(a, b)
    if _never_negative(rest) and (rest == 0 or _never_negative(b - 1 - rest)):
        return quotient
    if isinstance(b, Sym) and len(terms(rest)) > len(terms(a)):
        quotient, rest = 0, a
    # (g*x + y) // (g*c) is x // c when y lies in range(g).
    for factor in _shared_factors(rest, b):
        whole, part = _divide(rest, factor)
        if _never_negative(part) and (part == 0 or _never_negative(factor - 1 - part)):
            return quotient + floordiv(whole, _divide(b, factor)[0])
    for monomial, coefficient in terms(rest).items():
        if coefficient == 1 and len(monomial) == 1 and monomial[0].op == "floordiv":
            inner, divisor = monomial[0].args
            if isinstance(rest - monomial[0], int) and low(divisor) > 0:
                return quotient + floordiv(inner + (rest - monomial[0]) * divisor, divisor * b)
    ends = [n // max(d, 1) for n in (low(rest), high(rest)) for d in (low(b), high(b))]
    return quotient + atom("floordiv", (rest, b), min(ends), max(ends))


def _shared_factors(a: Size, b: Size) -> list[Size]:
    """Proper factors of a one-term `b` that also divide a term of `a`."""
    if len(terms(b)) != 1:
        return []
    ((atoms, scale),) = terms(b).items()
    common = (
        product([math.gcd(c, scale), *(x for x in dict.fromkeys(atoms) if x in monomial and x.low > 0)])
        for monomial, c in terms(a).items()
        if monomial
    )
    return [factor for factor in dict.fromkeys(common) if factor != 1 and factor != b]


def _divide(a: Size, b: Size) -> tuple[Size, Size]:
    """Polynomial long division: `q` and `r` with `a == q*b + r`."""
    if isinstance(b, int):
        whole = {m: c // b for m, c in terms(a).items() if not m or c % b == 0}
        return polynomial(whole), polynomial({m: c - b * whole.get(m, 0) for m, c in terms(a).items()})
    leading, scale = next(iter(terms(b).items()))
    quotient: Size = 0
    while True:
        for monomial, coefficient in terms(a).items():
            rest = list(monomial)
            if coefficient % scale == 0 and all(monomial.count(x) >= leading.count(x) for x in leading):
                for factor in leading:
                    rest.remove(factor)
                step = polynomial({tuple(rest): coefficient // scale})
                quotient, a = quotient + step, a - step * b
                break
        else:
            return quotient, a


def split(size: Size, unknown: Sym) -> tuple[Size, Size]:
    """`slope` and `rest` with `size == slope*unknown + rest`, where no term of `rest` has that factor."""
    slope: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, coefficient in terms(size).items():
        if unknown in monomial:
            at = monomial.index(unknown)
            slope[monomial[:at] + monomial[at + 1 :]] = coefficient
        else:
            rest[monomial] = coefficient
    return (polynomial(slope), polynomial(rest)) if slope else (0, size)


def _never_negative(size: Size, depth: int = PROOF_DEPTH) -> bool:
    """Prove `size >= 0` by replacing its newest atom with the bound that makes it least."""
    if isinstance(size, int) or size.low >= 0 or size.high < 0 or depth == 0:
        return low(size) >= 0
    unknown = max((x for monomial in terms(size) for x in monomial), key=_age)
    slope, rest = split(size, unknown)
    rising = low(slope) >= 0 or (high(slope) > 0 and _never_negative(slope, depth - 1))
    if not rising and not _never_negative(-slope, depth - 1):
        return False

    def at(bound: Size) -> bool:
        return _never_negative(slope * bound + rest, depth - 1)

    if isinstance(unknown, Axis) and not rising:
        return at(unknown.extent - 1)
    if unknown.op in ("min", "max"):
        return (all if rising == (unknown.op == "min") else any)(at(side) for side in unknown.args)
    if unknown.op == "floordiv" and low(unknown.args[1]) > 0:
        top, divisor = unknown.args
        # The size is an integer, so it is enough that it stays above -1.
        scaled = slope * (top - divisor + 1 if rising else top) + rest * divisor + divisor - 1
        if _never_negative(scaled, depth - 1):
            return True
    return at(unknown.low if rising else unknown.high)


def strides(shape: Sequence[Size]) -> Shape:
    """The steps, in elements, of a row-major array."""
    return tuple(product(shape[d + 1 :]) for d in range(len(shape)))


def flatten(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    return total(i * stride for i, stride in zip(index, strides(shape)))


def unflatten(position: Size, shape: Sequence[Size]) -> Shape:
    """The row-major index of a position that lies inside the shape."""
    index: list[Size] = []
    outer: Size = 0
    for extent, stride in zip(shape, strides(shape)):
        through = outer if extent == 1 else position // stride
        index.append(through - outer * extent)
        outer = through
    return tuple(index)


OPERATIONS: dict[str, Any] = {
    "floordiv": floordiv,
    "min": minimum,
    "max": maximum,
    "nonnegative": nonnegative,
    "zero": zero,
}
