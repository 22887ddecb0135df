"""Torch's size expressions and guards, which are sympy's, as the graph's sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from firebrick.graph import Size, Sym, reals, sizes
from firebrick.graph.reals import Number, Real

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Inexpressible(Exception):
    """The expression depends on data, or uses a function that sizes do not have."""


def is_from_data(number: object) -> bool:
    return isinstance(number, SYMBOLIC) and bool(free_unbacked_symbols(number.node.expr))


def size_of(expression: Any, symbols: Mapping[sympy.Symbol, Size]) -> Size:
    value = number_of(expression, symbols)
    if not isinstance(value, int | Sym):
        raise Inexpressible(expression)
    return value


def number_of(expression: Any, symbols: Mapping[sympy.Symbol, Size]) -> Number:
    expression = sympy.sympify(expression)
    if expression in symbols:
        return symbols[expression]
    if expression.is_Integer or expression in (sympy.true, sympy.false):
        return int(bool(expression) if expression.is_Boolean else expression)
    if expression.is_Float:
        return float(expression)
    function = _FUNCTIONS.get(type(expression).__name__)
    if function is None:
        raise Inexpressible(expression)
    number: Number = function(*(number_of(argument, symbols) for argument in expression.args))
    return number


def _whole(*numbers: Number) -> bool:
    return not any(isinstance(number, float | Real) for number in numbers)


def _on_integers(function: Callable[..., Size]) -> Callable[..., Size]:
    def checked(*numbers: Number) -> Size:
        if not _whole(*numbers):
            raise Inexpressible(numbers)
        return function(*numbers)

    return checked


def _sum(*numbers: Any) -> Number:
    return sizes.total(numbers) if _whole(*numbers) else reduce(lambda a, b: reals.real("add", a, b), numbers)


def _product(*numbers: Any) -> Number:
    return (
        sizes.product(numbers) if _whole(*numbers) else reduce(lambda a, b: reals.real("mul", a, b), numbers)
    )


def _power(base: Number, exponent: Number) -> Number:
    if not isinstance(exponent, int) or exponent < 0:
        raise Inexpressible(exponent)
    return _product(*[base] * exponent)


def _quotient(a: Size, b: Size) -> Size:
    if isinstance(b, Sym) and b.low < 0:
        raise Inexpressible(b)
    return sizes.floordiv(a, b)


def _ceiling(x: Number) -> Size:
    return -reals.floor(_product(-1, x))


def _at_least(a: Number, b: Number) -> Size:
    return sizes.nonnegative(reals.floor(_sum(a, _product(-1, b))))


def _equal(a: Any, b: Any) -> Size:
    return sizes.equal(a, b) if _whole(a, b) else _at_least(a, b) * _at_least(b, a)


_FUNCTIONS: dict[str, Any] = {
    "Add": _sum,
    "Mul": _product,
    **dict.fromkeys(("Pow", "PowByNatural"), _power),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), _on_integers(_quotient)),
    **dict.fromkeys(("Mod", "PythonMod"), _on_integers(lambda a, b: a - b * _quotient(a, b))),
    "Min": _on_integers(lambda *values: reduce(sizes.minimum, values)),
    "Max": _on_integers(lambda *values: reduce(sizes.maximum, values)),
    "Abs": _on_integers(lambda a: sizes.maximum(a, -a)),
    "ToFloat": lambda a: reals.real("mul", a, 1.0),
    **dict.fromkeys(("FloatTrueDiv", "IntTrueDiv"), lambda a, b: reals.real("div", a, b)),
    "OpaqueUnaryFn_sqrt": lambda a: reals.real("sqrt", a),
    "FloorToInt": reals.floor,
    "CeilToInt": _ceiling,
    "TruncToInt": lambda a: sizes.select(_at_least(a, 0), reals.floor(a), _ceiling(a)),
    "Equality": _equal,
    "Unequality": lambda a, b: 1 - _equal(a, b),
    "GreaterThan": _at_least,
    "LessThan": lambda a, b: _at_least(b, a),
    "StrictGreaterThan": lambda a, b: 1 - _at_least(b, a),
    "StrictLessThan": lambda a, b: 1 - _at_least(a, b),
    "And": lambda *conditions: reduce(sizes.minimum, conditions),
    "Or": lambda *conditions: reduce(sizes.maximum, conditions),
    "Not": lambda a: 1 - a,
}
