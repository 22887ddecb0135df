"""Scan, scatter and sort: the forms in which one element waits for another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from firebrick import lang
from firebrick.cpu.site import Array, CpuRoutine, Site, fill
from firebrick.graph import DType, Shape, Size, sizes
from firebrick.lang import Pointer, Value, Variable, elementwise
from firebrick.tensor import Tensor
from firebrick.tensor.expr import Combine, neutral

# A scalar step of these takes about as long as this many floating-point operations in vectors.
STEP_FLOPS = 128


@dataclass(frozen=True, eq=False)
class Sequential(CpuRoutine):
    has_epilogue: ClassVar[bool] = False

    def flops(self, shape: Shape) -> Size:
        return STEP_FLOPS * sizes.product(shape)


def _result(site: Site) -> Array:
    return Array(site.kernel.stores[0].buffer, sizes.strides(site.shape))


@dataclass(frozen=True, eq=False)
class Scanning(Sequential):
    source: Tensor
    combine: Combine

    def write(self, site: Site) -> None:
        # Torch keeps a float's running value in double precision.
        dtype = DType.float64 if self.source.dtype.is_float else self.source.dtype
        with site.tasks(site.shape[:-1]) as (outer, row):
            total = Variable(lang.const(neutral(self.combine, dtype).args[0], dtype))
            with outer.over(site.shape[-1]) as (scope, i):
                element = scope.value(site.operand(self.source, (*row, i))).to(dtype)
                total.set(elementwise.OPERATIONS[self.combine](total.get(), element))
                scope.store(_result(site)[(*row, i)], total.get().to(self.source.dtype.computed_as))


@dataclass(frozen=True, eq=False)
class Scattering(Sequential):
    base: Tensor
    positions: Tensor
    values: Tensor
    combine: Combine | None

    def write(self, site: Site) -> None:
        result = _result(site)
        fill(site.scope, result, site.shape, lambda at: site.operand(self.base, at))
        elements, limit = site.scope.memory[result.buffer], site.scope.size(self.base.numel)
        with site.scope.over_all(self.values.shape) as (scope, at):
            position = scope.value(site.operand(self.positions, at))
            value = scope.value(site.operand(self.values, at))
            with lang.when(position.to(DType.uint64) < limit.to(DType.uint64)):
                elements[position] = (
                    elementwise.OPERATIONS[self.combine](elements[position], value) if self.combine else value
                )


@dataclass(frozen=True, eq=False)
class Sorting(Sequential):
    """A bottom-up merge sort of each row's indices, between the two halves of a local array."""

    keys: Tensor
    descending: bool

    def flops(self, shape: Shape) -> Size:
        return super().flops(shape) * sizes.typical(shape[-1]).bit_length()

    def write(self, site: Site) -> None:
        extent = site.shape[-1]
        keys, halves = site.local(self.keys.dtype, (extent,)), site.local(DType.int64, (2, extent))
        with site.tasks(site.shape[:-1]) as (scope, row):
            fill(scope, keys, (extent,), lambda at: site.operand(self.keys, (*row, *at)))
            count, indices = scope.size(extent), scope.address(halves[()])
            with lang.loop(count) as i:
                indices[i] = i
            run, source = Variable(1), Variable(0)
            with lang.repeat() as proceed_if:
                proceed_if(run.get() < count)
                self._merge_runs(
                    scope.address(keys[()]),
                    indices + source.get(),
                    indices + (count - source.get()),
                    count,
                    run.get(),
                )
                run.set(2 * run.get())
                source.set(count - source.get())
            result = scope.address(_result(site)[row])
            with lang.loop(count) as i:
                result[i] = indices[source.get() + i]

    def _merge_runs(self, keys: Pointer, source: Pointer, target: Pointer, count: Value, run: Value) -> None:
        with lang.loop((count + 2 * run - 1) // (2 * run)) as pair:
            start = 2 * run * pair
            middle, stop = lang.lesser(start + run, count), lang.lesser(start + 2 * run, count)
            left, right = Variable(start), Variable(middle)
            with lang.loop(stop, start=start) as out:
                i, j = left.get(), right.get()
                a, b = source[lang.lesser(i, count - 1)], source[lang.lesser(j, count - 1)]
                take_right = (i >= middle) | (j < stop) & self._precedes(keys[b], keys[a])
                target[out] = lang.select(take_right, b, a)
                left.set(i + (~take_right).to(DType.int64))
                right.set(j + take_right.to(DType.int64))

    def _precedes(self, a: Value, b: Value) -> Value:
        lesser, greater = (b, a) if self.descending else (a, b)
        return (lesser < greater) | lesser.eq(lesser) & greater.ne(greater)
