"""Reads that run across the lanes' axis, done a square at a time and turned in registers."""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from firebrick import lang
from firebrick.cpu.scope import Scope
from firebrick.graph import Axis, DType, sizes
from firebrick.graph.terms import Term, substitute, walk
from firebrick.plan.nests import Nest
from firebrick.tensor import Expr, Tensor
from firebrick.tensor.forms import Given


@dataclass(frozen=True)
class Crossing:
    """Reads that are strided along `vector`, and consecutive along `other`."""

    vector: Axis
    other: Axis
    reads: tuple[Expr, ...]


def find_crossing(nest: Nest, vector: Axis, lanes: int, written: Container[Tensor]) -> Crossing | None:
    terms = list(walk(*nest.exprs))
    if lanes < 4 or any(term.op in ("reduce", "lookup") for term in terms):
        return None

    def crosses(read: Expr, other: Axis) -> bool:
        stride, rest = sizes.split(read.args[1] - other, vector)
        even = (sizes.symbols(stride) | sizes.symbols(rest)).isdisjoint((vector, other))
        return even and stride not in (0, 1, 2) and read.dtype.itemsize >= 4 and read.args[0] not in written

    for other in reversed(nest.axes):
        if other is not vector and 2 * sizes.typical(other.extent) >= lanes:
            reads = tuple(t for t in terms if isinstance(t, Expr) and t.op == "read" and crosses(t, other))
            if reads:
                return Crossing(vector, other, reads)
    return None


@contextmanager
def squares(outer: Scope, nest: Nest, crossing: Crossing, lanes: int) -> Iterator[tuple[Scope, Nest]]:
    """Loops over the squares. Each is a nest of its own, the vector axis last, that reads them turned."""
    crossed = (crossing.other, crossing.vector)
    counts = [sizes.ceildiv(axis.extent, lanes) if axis in crossed else axis.extent for axis in nest.axes]
    with outer.over_all(counts) as (scope, at):
        corner = {axis: i * lanes if axis in crossed else i for axis, i in zip(nest.axes, at)}
        row, column = (Axis(scope.part(axis.extent, corner[axis], lanes)) for axis in crossed)
        turned: dict[Term, Any] = {}
        for read in crossing.reads:
            first = scope.address(substitute(read, corner))
            stride = scope.size(substitute(sizes.split(read.args[1], crossing.vector)[0], corner))
            mask = lang.iota(lanes, DType.int32) < scope.size(row.extent).to(DType.int32)
            last = scope.size(column.extent - 1)
            vectors = [(first + lang.lesser(last, n) * stride).load(lanes, mask) for n in range(lanes)]
            square = Tensor((lanes * lanes,), read.dtype, Given())
            scope.memory[square] = lang.stack(read.dtype, lanes * lanes)
            for n, vector in enumerate(lang.transpose(vectors)):
                (scope.memory[square] + n * lanes).store(vector)
            turned[read] = square[row * lanes + column]
        inside = corner | {axis: corner[axis] + offset for axis, offset in zip(crossed, (row, column))}
        yield scope, nest.replaced(turned).substituted((row, column), inside)
