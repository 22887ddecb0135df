"""Rewrites of a loop nest that change its axes and keep its meaning."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from firebrick.graph import Axis, Size, Sym, Symbol, sizes
from firebrick.graph.terms import Term, rewrite, substitute, walk
from firebrick.tensor import Expr, apply

# Reductions over no more elements than this, such as pooling windows, are written out.
UNROLLED_ELEMENTS = 9
UNROLLED_TERMS = 400
# These divide the lanes of any vector.
INTERLEAVED_RUNS = (2, 4)


@dataclass(frozen=True)
class Nest:
    """Expressions to compute at every index of the axes, outermost first."""

    axes: tuple[Axis, ...]
    exprs: tuple[Expr, ...]

    @property
    def terms(self) -> int:
        return sum(1 for _ in walk(*self.exprs))

    def replaced(self, terms: dict[Term, Any]) -> Nest:
        done: dict[Term, Any] = {}
        return Nest(self.axes, tuple(rewrite(expr, terms.get, done) for expr in self.exprs))

    def substituted(self, axes: Sequence[Axis], values: dict[Any, Size]) -> Nest:
        done: dict[Term, Any] = {}
        return Nest(tuple(axes), tuple(substitute(expr, values, done) for expr in self.exprs))


def simplified(nest: Nest) -> Nest:
    """Without small reductions, single steps, or separate axes that run through memory as one."""
    done: dict[Term, Any] = {}

    def unroll(term: Term) -> Expr | None:
        if term.op != "reduce":
            return None
        combine, body, *axes = term.args
        count = sizes.product(axis.extent for axis in axes)
        if not isinstance(count, int) or count > min(
            UNROLLED_ELEMENTS, UNROLLED_TERMS / len(list(walk(body)))
        ):
            return None
        body = rewrite(body, unroll, done)
        points = itertools.product(*(range(axis.extent) for axis in axes))
        elements: list[Expr] = [substitute(body, dict(zip(axes, point))) for point in points]
        return functools.reduce(lambda a, b: apply(combine, a, b), elements)

    nest = Nest(nest.axes, tuple(rewrite(expr, unroll, done) for expr in nest.exprs))
    nest = nest.substituted(
        [a for a in nest.axes if a.extent != 1], {a: 0 for a in nest.axes if a.extent == 1}
    )
    for d in reversed(range(1, len(nest.axes))):
        outer, inner = nest.axes[d - 1 : d + 1]
        if _run_as_one(nest, outer, inner):
            joined = Axis(outer.extent * inner.extent)
            index = sizes.unflatten(joined, (outer.extent, inner.extent))
            nest = nest.substituted(
                (*nest.axes[: d - 1], joined, *nest.axes[d + 1 :]), dict(zip((outer, inner), index))
            )
    return _without_divisions(nest)


def _without_divisions(nest: Nest) -> Nest:
    """An axis that is divided by a factor of its extent, as where heads are merged, becomes two."""
    for term in walk(*nest.exprs):
        if term.op == "floordiv" and term.args[0] in nest.axes:
            axis, factor = term.args
            if axis.extent % factor == 0 and sizes.low(factor) > 0 and not _interleaves(nest, term):
                d, outer, inner = nest.axes.index(axis), Axis(axis.extent // factor), Axis(factor)
                axes = (*nest.axes[:d], outer, inner, *nest.axes[d + 1 :])
                return _without_divisions(nest.substituted(axes, {axis: outer * factor + inner}))
    return nest


def _interleaves(nest: Nest, division: Term) -> bool:
    """Whether the innermost axis takes turns between a few consecutive runs, as in a channel shuffle."""
    axis, factor = division.args
    if axis is not nest.axes[-1] or factor not in INTERLEAVED_RUNS:
        return False
    turn = Axis(axis.extent // factor)
    offsets = (term.args[1] for term in walk(*nest.exprs) if term.op == "read")
    strides = (sizes.split(substitute(offset, {axis: turn * factor}), turn)[0] for offset in offsets)
    return axis.extent != factor and all(stride in (0, 1, factor) for stride in strides)


def _run_as_one(nest: Nest, outer: Axis, inner: Axis) -> bool:
    """Whether the axes only ever appear as `outer * inner.extent + inner`."""
    return all(
        sizes.split(arg, outer)[0] == sizes.split(arg, inner)[0] * inner.extent
        for term in walk(*nest.exprs)
        if term.op != "polynomial"
        for arg in term.args
        if isinstance(arg, Sym) and not arg.symbols.isdisjoint((outer, inner))
    )


def cut_at_condition(nest: Nest, axis: Axis, bound: frozenset[Symbol]) -> list[Nest]:
    """The nest in two, if a `choose` changes its answer at one point of the axis; else nothing.

    That takes the tests for padding and concatenation out of the loops.
    """
    conditions = (term.args[0] for term in walk(*nest.exprs) if term.op == "choose")
    # A limit from data may be read ahead of the loop only if each of its turns would read it.
    limited = len(nest.axes) == len(nest.exprs) == 1 and nest.exprs[0].op == "choose"
    limit = nest.exprs[0].args[0] if limited and sizes.low(axis.extent) > 0 else None
    for test in walk(*conditions, prune="lookup"):
        if test.op != "nonnegative" or test.symbols - bound != {axis}:
            continue
        slope, rest = sizes.split(test.args[0], axis)
        if isinstance(slope, Sym) or axis in sizes.symbols(rest):
            continue
        if test is not limit and any(term.op == "lookup" for term in walk(test)):
            continue
        turn = sizes.ceildiv(-rest, slope) if slope > 0 else rest // -slope + 1
        cut = sizes.minimum(sizes.maximum(turn, 0), axis.extent)
        parts = []
        for start, part, answer in ((0, Axis(cut), slope < 0), (cut, Axis(axis.extent - cut), slope > 0)):
            axes = [part if each is axis else each for each in nest.axes]
            parts.append(nest.replaced({test: int(answer)}).substituted(axes, {axis: start + part}))
        return parts
    return []
