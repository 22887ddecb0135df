"""Scan and scatter: forms in which one element waits for another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from firebrick import lang
from firebrick.cpu.nest import write_stores
from firebrick.cpu.scope import Scope
from firebrick.cpu.site import Array, CpuRoutine, Site, fill
from firebrick.graph import Axis, DType, Shape, Size, sizes
from firebrick.lang import Variable, elementwise
from firebrick.plan import Store
from firebrick.tensor import Expr, Tensor, apply, compute
from firebrick.tensor.expr import Combine, neutral, read
from firebrick.tensor.forms import Form, Map, Scan

# A scalar step of these takes about as long as this many floating-point operations in vectors.
STEP_FLOPS = 128
# So many running values stay in the first-level cache, and make a task.
SCANNED_COLUMNS = 512


@dataclass(frozen=True, eq=False)
class Sequential(CpuRoutine):
    has_epilogue: ClassVar[bool] = False

    def flops(self, shape: Shape) -> Size:
        return STEP_FLOPS * sizes.product(shape)


def result_of(site: Site) -> Array:
    return Array(site.kernel.stores[0].buffer, sizes.strides(site.shape))


@dataclass(frozen=True, eq=False)
class Scanning(Sequential):
    source: Tensor
    combine: Combine

    @property
    def total_type(self) -> DType:
        """Torch keeps a float's running value in double precision."""
        return DType.float64 if self.source.dtype.is_float else self.source.dtype

    def write(self, site: Site) -> None:
        dtype = self.total_type
        with site.tasks(site.shape[:-1]) as (outer, row):
            total = Variable(lang.const(neutral(self.combine, dtype).args[0], dtype))
            with outer.over(site.shape[-1]) as (scope, i):
                element = scope.value(site.operand(self.source, (*row, i))).to(dtype)
                total.set(elementwise.OPERATIONS[self.combine](total.get(), element))
                scope.store(result_of(site)[(*row, i)], total.get().to(self.source.dtype.computed_as))


@dataclass(frozen=True, eq=False)
class ScanningRows(Scanning):
    """Along the last dimension but one, with a running value for each column."""

    def write(self, site: Site) -> None:
        *batch, length, columns = site.shape
        dtype, result = self.total_type, result_of(site)
        totals = site.local(dtype, (SCANNED_COLUMNS,))
        with site.tasks((*batch, sizes.ceildiv(columns, SCANNED_COLUMNS))) as (outer, (*row, part)):
            column = Axis(outer.part(columns, part * SCANNED_COLUMNS, SCANNED_COLUMNS))
            total = totals[(column,)]
            write_stores(outer, (column,), [Store(total, neutral(self.combine, dtype))])
            with outer.over(length) as (scope, i):
                at = (*row, i, part * SCANNED_COLUMNS + column)
                updated = apply(self.combine, total, site.operand(self.source, at).to(dtype))
                write_stores(
                    scope, (column,), [Store(total, updated), Store(result[at], total.to(self.source.dtype))]
                )


def scan(form: Scan) -> Form:
    """Across the lanes, if what it scans is a view in which another dimension has the neighbours."""
    source, view = form.source, form.source.form
    if isinstance(view, Map) and view.body.op == "read" and view.body.args[-1] in view.axes[:-1]:
        d = view.axes.index(view.body.args[-1])
        order = [*(n for n in range(source.rank) if n != d), d]
        shape = tuple(source.shape[n] for n in order)
        turned = compute(shape, lambda at: source[[at[order.index(n)] for n in range(source.rank)]])
        result = Tensor(shape, source.dtype, ScanningRows(turned, form.combine))
        return compute(source.shape, lambda at: result[[at[n] for n in order]]).form
    return Scanning(source, form.combine)


@dataclass(frozen=True, eq=False)
class Scattering(Sequential):
    base: Tensor
    positions: Tensor
    values: Tensor
    combine: Combine | None

    def write(self, site: Site) -> None:
        result = result_of(site)
        fill(site.scope, result, site.shape, lambda at: site.operand(self.base, at))
        *rows, length = self.values.shape or (1,)
        column = Axis(length)
        with site.scope.over_all(rows) as (scope, row):
            at = (*row, column)[: self.values.rank]
            position, value = site.operand(self.positions, at), site.operand(self.values, at)
            first = position.args[0] - column if position.op == "size" else column
            if column in sizes.symbols(first):
                self._one_by_one(scope, result.buffer, column, position, value)
                return
            # A whole slice, whose elements cannot meet. It lies inside the base, or outside, as a whole.
            with (
                scope.given(length > 0) as entered,
                entered.given((first >= 0) * (first + length <= self.base.numel)) as inside,
            ):
                target = read(result.buffer, (first + column,))
                write_stores(
                    inside,
                    (column,),
                    [Store(target, apply(self.combine, target, value) if self.combine else value)],
                )

    def _one_by_one(self, outer: Scope, result: Tensor, column: Axis, position: Expr, value: Expr) -> None:
        elements, limit = outer.memory[result], outer.size(self.base.numel).to(DType.uint64)
        with lang.loop(outer.size(column.extent)) as index:
            scope = outer.child()
            scope.bind(column, index)
            place, new = scope.value(position), scope.value(value)
            with lang.when(place.to(DType.uint64) < limit):
                elements[place] = (
                    elementwise.OPERATIONS[self.combine](elements[place], new) if self.combine else new
                )
