"""Loop nests over expressions: maps, and the reductions inside them. Every schedule is built round these."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from firebrick import lang
from firebrick.cpu.machine import FMA_LATENCY
from firebrick.cpu.scope import Scope
from firebrick.cpu.transposing import find_crossing, squares
from firebrick.cpu.vectorise import choose_vector_axis, point_cost
from firebrick.graph import Axis, DType, Size, Sym, sizes
from firebrick.graph.terms import Term, walk
from firebrick.lang import Value, Variable, elementwise
from firebrick.plan import Store
from firebrick.plan.nests import Nest, cut_at_condition, simplified
from firebrick.tensor import Expr, Tensor
from firebrick.tensor.expr import neutral

# Each cut at a condition writes the loops inside it again. Past this many terms, conditions stay as branches.
MAX_CUT_TERMS = 1500
# A float32 sum that may add more terms than this to one accumulator runs in float64.
FLOAT32_SUM_TERMS = 2048
# A reduction whose body is no more instructions than this is bound by latency, so it gets several sums.
SHORT_BODY = 12


def write_stores(scope: Scope, axes: Sequence[Axis], stores: Sequence[Store]) -> None:
    """Make the stores at every index of the axes."""
    nest = simplified(Nest(tuple(axes), tuple(expr for s in stores for expr in (s.target, s.value))))
    lanes = scope.machine.lanes(stores[-1].target.dtype)

    def point(scope: Scope, exprs: Sequence[Expr], _copy: int) -> None:
        for store, target, value in zip(stores, exprs[::2], exprs[1::2]):
            scope.known[target] = scope.value(value)
            if store.kept:
                scope.store(target, scope.known[target])

    vector = choose_vector_axis(nest.axes, nest.exprs, lanes, stores)
    _Loops(point, _fit(lanes, vector), 1, frozenset(store.buffer for store in stores)).write(
        scope, nest, vector
    )


def write_reduction(outer: Scope, reduction: Expr) -> Value:
    """Along the lanes that are already in use, or else along one of its own axes, folded at the end."""
    combine, body, *axes = reduction.args
    nest, scope = simplified(Nest(tuple(axes), (body,))), outer.child()
    vector, lanes, copies = None, scope.lanes, 1
    if scope.lane not in reduction.symbols:
        scope.lane = scope.mask = None
        vector = choose_vector_axis(nest.axes, nest.exprs, scope.machine.lanes(body.dtype))
        lanes = _fit(scope.machine.lanes(body.dtype), vector)
    if vector is not None and sizes.typical(vector.extent) >= 2 * FMA_LATENCY * lanes:
        copies = FMA_LATENCY if point_cost(nest.exprs, vector, lanes) <= SHORT_BODY else 1
    terms = sizes.high(sizes.product(axis.extent for axis in axes)) // (
        1 if vector is None else lanes * copies
    )
    wide = combine == "add" and body.dtype is DType.float32 and terms > FLOAT32_SUM_TERMS
    dtype = DType.float64 if wide else body.dtype
    totals = [Variable(lang.const(neutral(combine, dtype).args[0], dtype, lanes)) for _ in range(copies)]
    operation = elementwise.OPERATIONS[combine]

    def point(scope: Scope, exprs: Sequence[Expr], copy: int) -> None:
        (element,), total = exprs, totals[copy].get()
        if combine == "add" and element.op == "mul" and dtype.is_float and not wide:
            updated = lang.fma(scope.value(element.args[0]), scope.value(element.args[1]), total)
        else:
            updated = operation(total, scope.value(element).to(dtype))
        totals[copy].set(
            updated if vector is None or scope.mask is None else lang.select(scope.mask, updated, total)
        )

    _Loops(point, lanes, copies, frozenset()).write(scope, nest, vector)
    result = functools.reduce(operation, (total.get() for total in totals))
    return (result if vector is None else lang.fold(result, operation)).to(body.dtype)


def _turns(scope: Scope, start: Size, stop: Size) -> AbstractContextManager[Value]:
    """A loop, unless it has one turn: LLVM would keep it."""
    if stop - start == 1:
        return nullcontext(scope.size(start))
    return lang.loop(scope.size(stop), start=scope.size(start))


def _fit(lanes: int, axis: Axis | None) -> int:
    """No wider a vector than the axis can fill."""
    return 1 if axis is None else max(2, min(lanes, 1 << (sizes.high(axis.extent) - 1).bit_length()))


@dataclass
class _Loops:
    """Writes loops round `point(scope, exprs, copy)`. The vector loop holds `copies` of its body."""

    point: Callable[[Scope, Sequence[Expr], int], None]
    lanes: int
    copies: int
    written: frozenset[Tensor]  # buffers that change as the loops run
    added_terms: int = 0

    def write(self, outer: Scope, nest: Nest, vector: Axis | None, copy: int = 0) -> None:
        if not nest.axes:
            self.point(outer.child(), nest.exprs, copy)
            return
        axis = nest.axes[0]
        if any(sizes.high(each.extent) <= 0 for each in nest.axes):
            return
        crossing = (
            find_crossing(nest, vector, self.lanes, self.written)
            if self.written and vector is not None
            else None
        )
        if any(
            self._write_in_two(outer, nest, cut, vector, copy) for cut in (nest.axes if crossing else [axis])
        ):
            return
        if crossing and all(term.op != "choose" for term in walk(*nest.exprs)):
            with squares(outer, nest, crossing, self.lanes) as (scope, square):
                self.write(scope, square, square.axes[-1])
            return
        # What is hoisted out of a loop may be safe to read only if that loop runs.
        with outer.given(sizes.product(each.extent > 0 for each in nest.axes)) as scope:
            self._hoist(scope, nest.exprs)
            self._write_loop(scope, axis, replace(nest, axes=nest.axes[1:]), vector, copy)

    def _write_loop(self, scope: Scope, axis: Axis, inner: Nest, vector: Axis | None, copy: int) -> None:
        if axis is vector:
            self._write_vectors(scope, axis, inner)
        elif axis.extent == 1:
            self.write(scope, inner.substituted(inner.axes, {axis: 0}), vector, copy)
        else:
            with lang.loop(scope.size(axis.extent)) as index:
                scope.bind(axis, index)
                self.write(scope, inner, vector, copy)

    def _write_in_two(self, scope: Scope, nest: Nest, axis: Axis, vector: Axis | None, copy: int) -> bool:
        """Whether a condition cuts the nest along this axis, in which case its parts are written."""
        affordable = self.added_terms < MAX_CUT_TERMS
        parts = cut_at_condition(nest, axis, scope.bound - {scope.lane}) if affordable else []
        self.added_terms += sum(part.terms for part in parts) - (nest.terms if parts else 0)
        for part in parts:
            self.write(scope, part, part.axes[nest.axes.index(axis)] if axis is vector else vector, copy)
        return bool(parts)

    def _write_vectors(self, outer: Scope, axis: Axis, inner: Nest) -> None:
        """Whole groups of vectors, then what is left under a mask."""
        lanes = self.lanes
        lane, position = Axis(lanes, "lane"), Axis(sizes.ceildiv(axis.extent, lanes), "vector")
        inner = inner.substituted(inner.axes, {axis: lanes * position + lane})

        def write(index: Value, copy: int, mask: Value | None) -> None:
            scope = outer.child()
            scope.bind(position, index)
            scope.bind(lane, lang.iota(lanes))
            scope.lane, scope.mask = lane, mask
            self.write(scope, inner, None, copy)

        whole = axis.extent // (lanes * self.copies) * self.copies
        if whole == 1:
            write(lang.integer(0), 0, None)
        elif sizes.high(whole) > 0:
            with lang.loop(outer.size(whole), step=self.copies) as index:
                for copy in range(self.copies):
                    write(index + copy, copy, None)
        if whole * lanes != axis.extent:
            with _turns(outer, whole, position.extent) as index:
                left = lang.lesser(outer.size(axis.extent) - index * lanes, lanes).to(DType.int32)
                write(index, 0, lang.iota(lanes, DType.int32) < left)

    def _hoist(self, scope: Scope, exprs: Sequence[Expr]) -> None:
        """Compute now whatever the loops to come leave unchanged, unless a `choose` guards it."""
        seen: set[Term] = set()
        stack: list[object] = list(exprs)
        while stack:
            term = stack.pop()
            if not isinstance(term, Term) or term in seen or term in scope.known:
                continue
            seen.add(term)
            ready = term.symbols <= scope.bound and not any(
                t.op == "read" and t.args[0] in self.written for t in walk(term)
            )
            if ready and isinstance(term, Expr):
                scope.value(term)
            elif ready and isinstance(term, Sym):
                scope.size(term)
            else:
                stack.extend(term.args[:1] if term.op == "choose" else term.args)
