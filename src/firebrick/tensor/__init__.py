"""Tensor expressions: an element as a function of its index, with no loops, layout or device."""

from firebrick.tensor.context import Origin, Requirement, require, tracing
from firebrick.tensor.expr import Expr, apply, as_expr, choose, constant, ensure, lookup, reduce, where
from firebrick.tensor.forms import Tensor, compute, recur
from firebrick.tensor.function import Function

__all__ = [
    "Expr",
    "Function",
    "Origin",
    "Requirement",
    "Tensor",
    "apply",
    "as_expr",
    "choose",
    "compute",
    "constant",
    "ensure",
    "lookup",
    "recur",
    "reduce",
    "require",
    "tracing",
    "where",
]
