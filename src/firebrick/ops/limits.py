"""Requires sizes to be sane, whatever a file or the data say: not negative, and far from overflowing int64.

Sizes are reasoned about as true integers, but computed in 64 bits. Where their bounds leave room for the
two to differ, a call first estimates them in floating point, which cannot wrap.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import Any

from firebrick.graph import Axis, Shape, Size, Sym, reals, sizes
from firebrick.graph.reals import Number, real
from firebrick.graph.terms import walk
from firebrick.ops.runs import terms_of
from firebrick.tensor import Tensor, require
from firebrick.tensor.expr import Lookup

# The most elements that one tensor may have. Sums of such sizes in bytes stay far inside int64.
MAX_ELEMENTS = 2**40

# The greatest magnitude of an integer that comes from data, and of any sum of products of sizes.
MAX_INTEGER = 2**62
_MAX_SUM = 1.99 * MAX_INTEGER


def require_sane(tensors: list[Tensor], conditions: Iterable[Size]) -> None:
    for tensor in tensors:
        _require_shape(tensor.shape)
    for term in terms_of(tensors, *conditions):
        if term.op == "reduce":
            _require_shape(tuple(axis.extent for axis in term.args[2:]))
        if isinstance(term, sizes.Polynomial) and max(-term.low, term.high) > _MAX_SUM:
            _require_at_most(_magnitude(term), _MAX_SUM, "an integer does not fit in 64 bits")
        if isinstance(term, Sym) and any(isinstance(a, int) and abs(a) >= 2**63 for a in term.args):
            require(0, "an integer does not fit in 64 bits")


def _require_shape(shape: Shape) -> None:
    for size in shape:
        require(sizes.nonnegative(size), "a size is negative")
    # An empty tensor still has strides, so its other dimensions count.
    if sizes.product(max(sizes.high(size), 1) for size in shape) > MAX_ELEMENTS:
        count = _fold("mul", (sizes.maximum(size, 1) for size in shape))
        _require_at_most(count, MAX_ELEMENTS, f"a tensor has more than {MAX_ELEMENTS:,} elements")


def _require_at_most(number: Number, limit: float, message: str) -> None:
    require(sizes.nonnegative(reals.floor(real("sub", limit, number))), message)


def _fold(op: str, numbers: Iterable[Number]) -> Number:
    return reduce(lambda a, b: real(op, a, b), numbers)


def _magnitude(size: Any) -> Number:
    """A bound on the absolute value at any index, from symbols that are known before a kernel runs."""
    if isinstance(size, int):
        return abs(size)
    if isinstance(size, sizes.Polynomial):
        return _fold("add", (_fold("mul", map(_magnitude, (c, *atoms))) for atoms, c in size.terms.items()))
    if isinstance(size, Axis | Lookup):
        return _magnitude(size.extent if isinstance(size, Axis) else size.args[1])
    if not any(isinstance(term, Axis | Lookup) for term in walk(size)):
        return sizes.maximum(size, -size)
    if size.op in ("floordiv", "min", "max"):
        return _fold("add", map(_magnitude, size.args))
    bound: int = max(-size.low, size.high)
    return bound
