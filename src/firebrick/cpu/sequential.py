"""Scan and scatter: forms in which one element waits for another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from firebrick import lang
from firebrick.cpu.site import Array, CpuRoutine, Site, fill
from firebrick.graph import DType, Shape, Size, sizes
from firebrick.lang import Variable, elementwise
from firebrick.tensor import Tensor
from firebrick.tensor.expr import Combine, neutral

# A scalar step of these takes about as long as this many floating-point operations in vectors.
STEP_FLOPS = 128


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

    def write(self, site: Site) -> None:
        # Torch keeps a float's running value in double precision.
        dtype = DType.float64 if self.source.dtype.is_float else self.source.dtype
        with site.tasks(site.shape[:-1]) as (outer, row):
            total = Variable(lang.const(neutral(self.combine, dtype).args[0], dtype))
            with outer.over(site.shape[-1]) as (scope, i):
                element = scope.value(site.operand(self.source, (*row, i))).to(dtype)
                total.set(elementwise.OPERATIONS[self.combine](total.get(), element))
                scope.store(result_of(site)[(*row, i)], total.get().to(self.source.dtype.computed_as))


@dataclass(frozen=True, eq=False)
class Scattering(Sequential):
    base: Tensor
    positions: Tensor
    values: Tensor
    combine: Combine | None

    def write(self, site: Site) -> None:
        result = result_of(site)
        fill(site.scope, result, site.shape, lambda at: site.operand(self.base, at))
        elements, limit = site.scope.memory[result.buffer], site.scope.size(self.base.numel)
        with site.scope.over_all(self.values.shape) as (scope, at):
            position = scope.value(site.operand(self.positions, at))
            value = scope.value(site.operand(self.values, at))
            with lang.when(position.to(DType.uint64) < limit.to(DType.uint64)):
                elements[position] = (
                    elementwise.OPERATIONS[self.combine](elements[position], value) if self.combine else value
                )
