"""Scan, scatter and sort: the forms in which one element waits for another, cut up so that few have to."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from firebrick import lang
from firebrick.cuda.scope import Scope, Stage, count_of
from firebrick.graph import DType, Shape, Size, sizes
from firebrick.lang import Value, Variable, elementwise, gpu
from firebrick.ops.limits import MAX_ELEMENTS
from firebrick.plan import Kernel, Routine
from firebrick.plan.memory import buffers_of
from firebrick.plan.plain import sort_rank
from firebrick.tensor import Expr, Tensor, apply, as_expr, choose, compute, constant
from firebrick.tensor.expr import Combine, neutral, new_axes
from firebrick.tensor.forms import Scan, Scatter, Sort

# One thread scans this many elements. After this many levels of chunks, it scans whatever is left.
SCAN_CHUNK, SCAN_LEVELS = 32, 4
# A sort's first pass makes runs of this many elements, and each later one merges this many runs.
FIRST_FAN, FAN = 32, 8
# Rough counts of the operations for one element, and for one search of a run.
ELEMENT_WORK, SEARCH_WORK = 8, 32


@dataclass(frozen=True, eq=False)
class GridRoutine(Routine):
    has_epilogue: ClassVar[bool] = False

    @abstractmethod
    def stages(self, kernel: Kernel) -> list[Stage]: ...

    def work(self) -> Size:
        return ELEMENT_WORK * sizes.total(operand.numel for operand in self.operands)

    def __str__(self) -> str:
        return type(self).__name__.lower()


def _cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else compute(x.shape, lambda at: x[at].to(dtype))


def _result(kernel: Kernel, index: Shape) -> Expr:
    return kernel.stores[0].buffer[sizes.flatten(index, [axis.extent for axis in kernel.axes])]


@dataclass(frozen=True, eq=False)
class Scanning(GridRoutine):
    """A thread for each row."""

    source: Tensor
    combine: Combine

    def stages(self, kernel: Kernel) -> list[Stage]:
        (axes, row), dtype = new_axes(self.source.shape[:-1]), self.source.dtype

        def write(outside: Scope) -> None:
            with outside.across_grid(axes) as outer:
                total = Variable(outer.value(neutral(self.combine, dtype)))
                with outer.over(self.source.shape[-1]) as (scope, i):
                    scope.accumulate(total, self.combine, kernel.operands[self.source].at((*row, i)))
                    scope.store(_result(kernel, (*row, i)), total.get())

        return [Stage(buffers_of(kernel), count_of(axes), write)]


def scan(form: Scan) -> Tensor:
    """Torch keeps a float's running value in double precision."""
    dtype = form.source.dtype
    return _cast(
        _scanned(_cast(form.source, DType.float64 if dtype.is_float else dtype), form.combine), dtype
    )


def _scanned(x: Tensor, combine: Combine, levels: int = SCAN_LEVELS) -> Tensor:
    """Scans chunks, then the chunks' totals, and combines the two."""
    *rows, length = x.shape
    if sizes.high(length) <= 2 * SCAN_CHUNK or not levels:
        return Tensor(x.shape, x.dtype, Scanning(x, combine))
    chunks = (*rows, sizes.ceildiv(length, SCAN_CHUNK))

    def padded(at: Shape) -> Expr:
        i = at[-2] * SCAN_CHUNK + at[-1]
        return choose(i < length, x[(*at[:-2], i)], neutral(combine, x.dtype))

    within = _scanned(compute((*chunks, SCAN_CHUNK), padded), combine)
    before = _scanned(compute(chunks, lambda at: within[(*at, SCAN_CHUNK - 1)]), combine, levels - 1)

    def element(at: Shape) -> Expr:
        chunk = at[-1] // SCAN_CHUNK
        own = within[(*at[:-1], chunk, at[-1] % SCAN_CHUNK)]
        return choose(chunk > 0, apply(combine, before[(*at[:-1], chunk - 1)], own), own)

    return compute(x.shape, element)


@dataclass(frozen=True, eq=False)
class Scattering(GridRoutine):
    """Combines atomically. Without `combine`, `winners` names the one value that each position takes."""

    base: Tensor
    positions: Tensor
    values: Tensor
    combine: Combine | None
    winners: Tensor | None = None

    @property
    def packed(self) -> tuple[Tensor, ...]:
        return () if self.winners is None else (self.winners,)

    def stages(self, kernel: Kernel) -> list[Stage]:
        (everywhere, place), (axes, at) = new_axes(self.base.shape), new_axes(self.values.shape)

        def copy(outside: Scope) -> None:
            with outside.across_grid(everywhere) as scope:
                scope.store(_result(kernel, place), scope.value(kernel.operands[self.base].at(place)))

        def update(outside: Scope) -> None:
            with outside.across_grid(axes) as scope:
                position, value = (
                    scope.value(kernel.operands[x].at(at)) for x in (self.positions, self.values)
                )
                with lang.when(position.to(DType.uint64) < scope.size(self.base.numel).to(DType.uint64)):
                    target = scope.memory[kernel.stores[0].buffer] + position
                    if self.winners is not None:
                        winner = scope.address(kernel.operands[self.winners].at([0] * self.base.rank))[
                            position
                        ]
                        with lang.when(winner.eq(scope.size(sizes.flatten(at, self.values.shape)))):
                            target.store(value)
                    elif self.combine == "add":
                        gpu.atomic_add(target, value)
                    else:
                        gpu.atomic_update(
                            target, lambda old: elementwise.OPERATIONS[str(self.combine)](old, value)
                        )

        buffers = buffers_of(kernel)
        return [Stage(buffers, self.base.numel, copy), Stage(buffers, self.values.numel, update)]


def scatter(form: Scatter) -> Tensor:
    base, positions, values = form.base, form.positions, form.values
    if form.combine is None:  # the last value for a position wins, as on the CPU
        nobody = compute(base.shape, lambda _: constant(-1, DType.int64))
        order = compute(values.shape, lambda at: as_expr(sizes.flatten(at, values.shape), DType.int64))
        winners = scatter(Scatter(nobody, positions, order, "maximum"))
        return Tensor(base.shape, base.dtype, Scattering(base, positions, values, None, winners))
    # Atomic operations take whole words.
    dtype = base.dtype.computed_as if base.dtype.computed_as.itemsize >= 4 else DType.int32
    routine = Scattering(_cast(base, dtype), positions, _cast(values, dtype), form.combine)
    return _cast(Tensor(base.shape, dtype, routine), base.dtype)


@dataclass(frozen=True, eq=False)
class Merging(GridRoutine):
    """One pass of a stable sort: `order` lists sorted runs of `run` indices, and each `fan` become one.

    An element's place is the count of those before it, which a binary search of each other run gives.
    """

    ranks: Tensor
    order: Tensor | None
    run: int
    fan: int

    @property
    def packed(self) -> tuple[Tensor, ...]:
        return self.operands

    def work(self) -> Size:
        return self.ranks.numel * self.fan * (SEARCH_WORK if self.run > 1 else ELEMENT_WORK)

    def stages(self, kernel: Kernel) -> list[Stage]:
        axes, index = new_axes(self.ranks.shape)
        row = (*index[:-1], 0)

        def write(outside: Scope) -> None:
            with outside.across_grid(axes) as scope:
                ranks, *orders = (scope.address(kernel.operands[x].at(row)) for x in self.operands)

                def source(place: Value) -> Value:
                    return orders[0][place] if orders else place

                own, span = scope.size(index[-1]), self.run * self.fan
                first, rank = scope.size(index[-1] // span * span), ranks[source(own)]
                end, place = lang.lesser(first + span, scope.size(self.ranks.shape[-1])), Variable(first)
                with lang.loop(end, first, self.run) as start:
                    low, high = Variable(start), Variable(lang.lesser(start + self.run, end))
                    with lang.repeat() as proceed_if:
                        proceed_if(low.get() < high.get())
                        middle = low.get() + high.get() >> 1
                        other = ranks[source(middle)]
                        precedes = (other < rank) | other.eq(rank) & (middle < own)
                        low.set(lang.select(precedes, middle + 1, low.get()))
                        high.set(lang.select(precedes, high.get(), middle))
                    place.set(place.get() + low.get() - start)
                with lang.when(place.get() < scope.size(kernel.axes[-1].extent)):
                    scope.address(_result(kernel, row))[place.get()] = source(own)

        return [Stage(buffers_of(kernel), self.ranks.numel, write)]


def sort(shape: Shape, form: Sort) -> Tensor:
    keys = form.keys
    ranks = compute(keys.shape, lambda at: sort_rank(keys[at], form.descending))
    merging = Merging(ranks, None, 1, FIRST_FAN)
    while (run := merging.run * merging.fan) < min(sizes.high(keys.shape[-1]), MAX_ELEMENTS):
        merging = Merging(ranks, Tensor(keys.shape, DType.int64, merging), run, FAN)
    return Tensor(shape, DType.int64, merging)
