"""`erf` and `erfc`."""

from __future__ import annotations

from firebrick.graph import DType
from firebrick.lang.math.exponentials import wide_exp
from firebrick.lang.math.floats import at_most, exact_product, polynomial, with_sign
from firebrick.lang.math.polynomials import ERF, ERF_ODDS, ERFC
from firebrick.lang.values import Value, fma, select


def erf(x: Value) -> Value:
    if x.dtype is DType.float64:
        return select(abs(x) < 1, _centre(x), with_sign(1 - _tail(abs(x)), x))
    # GELU's hot path needs no exponential: two squarings make a polynomial grow as fast as the odds
    # `erf / erfc` do. The quotient never passes 1, and reaches it exactly.
    a = at_most(abs(x), 4.2)
    odds = fma(a, polynomial(a, ERF_ODDS), a * 0.25)
    for _ in range(2):
        odds = fma(odds, odds, odds)
    return with_sign(odds / (odds + 0.25), x)


def erfc(x: Value) -> Value:
    tail = _tail(abs(x))
    return select(abs(x) < 0.5, 1 - _centre(x), select(x < 0, 2 - tail, tail))


def _centre(x: Value) -> Value:
    return fma(x, polynomial(x * x, ERF), x)


def _tail(a: Value) -> Value:
    a = at_most(a, 27.9)  # where even float64 has reached 0
    scale = (polynomial((a - 4) / (a + 4), ERFC) + 1) / fma(a, 2, 1)
    return wide_exp(exact_product(-a, a), scale)
