"""Writes one kernel as a function of a job and a worker's number."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from firebrick import lang
from firebrick.cpu import maps
from firebrick.cpu.machine import SHARED_KERNEL_NANOSECONDS, Machine
from firebrick.cpu.nest import write_reduction
from firebrick.cpu.scope import Scope
from firebrick.cpu.site import CpuRoutine, Job, Site
from firebrick.graph import DType, Size, Symbol, sizes
from firebrick.lang import Pointer, PointerTo, Value
from firebrick.plan import Kernel
from firebrick.plan.likeness import likeness
from firebrick.plan.memory import buffers_of
from firebrick.runtime.body import Frame
from firebrick.tensor import Tensor

WORDS = PointerTo(DType.int64)


@dataclass(frozen=True)
class Written:
    """A kernel's code. Its job holds the addresses of `buffers` and then the values of `symbols`."""

    callee: lang.Callee
    buffers: list[Tensor]
    symbols: tuple[Symbol, ...]
    nanoseconds: Size
    local_bytes: Size
    has_tasks: bool


def nanoseconds(machine: Machine, kernel: Kernel) -> Size:
    """A rough estimate of its time on one thread."""
    shape = tuple(axis.extent for axis in kernel.axes)
    flops = kernel.routine.flops(shape) if isinstance(kernel.routine, CpuRoutine) else 0
    return maps.nanoseconds(machine, flops // 2 + maps.operations(kernel.nest))


@dataclass(frozen=True)
class KernelWriter:
    machine: Machine
    module: lang.Module
    failures: dict[str, int]  # the position of each message, filled in as kernels are written
    _kernels: dict[Hashable, Written] = field(default_factory=dict)
    _functions: dict[Hashable, lang.Callee] = field(default_factory=dict)

    def write(self, kernel: Kernel, symbols: tuple[Symbol, ...], may_share: bool) -> Written:
        key = likeness(kernel, symbols), symbols, may_share
        if key not in self._kernels:
            self._kernels[key] = self._write(kernel, symbols, may_share)
        return replace(self._kernels[key], buffers=buffers_of(kernel))

    def _write(self, kernel: Kernel, symbols: tuple[Symbol, ...], may_share: bool) -> Written:
        buffers, time, sites = buffers_of(kernel), nanoseconds(self.machine, kernel), []
        shared = may_share and sizes.high(time) >= SHARED_KERNEL_NANOSECONDS

        def body(job: Pointer, worker: Value) -> None:
            def fail(message: str, index: Value, extent: Value) -> None:
                frame = lang.pointer(job[Job.FRAME], DType.int64)
                frame[Frame.FAILURE] = 1 + self.failures.setdefault(message, len(self.failures))
                frame[Frame.BAD_INDEX], frame[Frame.BAD_EXTENT] = index, extent

            memory = {b: lang.pointer(job[Job.VALUES + n], b.dtype) for n, b in enumerate(buffers)}
            values = {symbol: job[Job.VALUES + len(buffers) + n] for n, symbol in enumerate(symbols)}
            scope = Scope(self.machine, values, memory, fail, write_reduction)
            sites.append(site := Site(kernel, self.module, self._functions, scope, job, worker, shared))
            (kernel.routine.write if isinstance(kernel.routine, CpuRoutine) else maps.write_map)(site)

        name = "map" if kernel.routine is None else type(kernel.routine).__name__.lower()
        callee = self.module.define(name, [WORDS, DType.int64], body)
        return Written(callee, buffers, symbols, time, sites[0].local_bytes, sites[0].has_tasks)
