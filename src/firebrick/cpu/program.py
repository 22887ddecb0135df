"""Writes a planned program: its kernels, and the two functions that launch them in order."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from firebrick import lang
from firebrick.cpu.kernels import WORDS, KernelWriter, Written, nanoseconds
from firebrick.cpu.machine import SHARED_CALL_NANOSECONDS, SHARED_KERNEL_NANOSECONDS, machine_of
from firebrick.cpu.schedule import scheduler
from firebrick.cpu.site import COUNTER_WORDS, Job
from firebrick.graph import DType, Size, Symbol, sizes
from firebrick.lang import Pointer, Value
from firebrick.lang.values import named_intrinsic
from firebrick.plan import Program, Repeat, Step, plan
from firebrick.plan.printing import program_text
from firebrick.plan.program import Location, kernels_in
from firebrick.runtime.body import MAX_THREADS, Body, Frame, KernelSummary
from firebrick.runtime.target import Target
from firebrick.tensor import Function, Tensor


def emit(function: Function, module: lang.Module, target: Target) -> Body:
    program = _planned(function, target)
    symbols = function.symbols
    writer = KernelWriter(machine_of(target, function.precision), module, {})
    time = sizes.total(
        nanoseconds(writer.machine, kernel) * (step.step.extent if isinstance(step, Repeat) else 1)
        for step in program.run
        for kernel in kernels_in((step,))
    )
    prepare = _Phase(writer, program.prepare, program.locations, (), is_long=0)
    run = _Phase(writer, program.run, program.locations, symbols, is_long=time >= SHARED_CALL_NANOSECONDS)
    return Body(
        run=run.define("run", program.scratch_bytes, len(function.tensors) + len(function.results)),
        prepare=prepare.define("prepare", program.prepare_scratch_bytes, 0),
        symbols=symbols,
        weights=program.weights,
        constant_bytes=program.constant_bytes,
        prepare_scratch_bytes=program.prepare_scratch_bytes + sizes.high(prepare.local_bytes),
        scratch_bytes=program.scratch_bytes,
        local_bytes=run.local_bytes,
        nanoseconds=time,
        shares=run.shares,
        failures=tuple(writer.failures),
        kernels=tuple(
            KernelSummary(kernel.label, tuple(str(origin) for origin in kernel.origins if origin.op))
            for kernel in kernels_in(program.run)
        ),
    )


def describe(function: Function, target: Target) -> str:
    """The kernels, as text."""
    return program_text(_planned(function, target))


def _planned(function: Function, target: Target) -> Program:
    return plan(function, scheduler(machine_of(target, function.precision), function))


class _Phase:
    """The kernels of `prepare` or of `run`. Threads share them in calls for which `is_long` holds."""

    def __init__(
        self,
        writer: KernelWriter,
        steps: tuple[Step, ...],
        locations: Mapping[Tensor, Location],
        symbols: tuple[Symbol, ...],
        is_long: Size,
    ) -> None:
        self._module, self._steps, self._locations = writer.module, steps, locations
        self._symbols, self._is_long = symbols, is_long
        self._launch = writer.module.define("launch", [WORDS, *[DType.int64] * 3], _launch)
        self._kernels = [
            writer.write(kernel, (*symbols, step.step) if isinstance(step, Repeat) else symbols, is_long != 0)
            for step in steps
            for kernel in kernels_in((step,))
        ]
        self.shares = any(kernel.has_tasks for kernel in self._kernels)
        self.local_bytes = functools.reduce(sizes.maximum, [0, *(k.local_bytes for k in self._kernels)])

    def define(self, name: str, scratch_bytes: Size, arguments: int) -> lang.Callee:
        def body(frame: Pointer) -> None:
            known = lang.Sizes({s: frame[Frame.VALUES + arguments + n] for n, s in enumerate(self._symbols)})
            most = max((len(kernel.buffers) + len(kernel.symbols) for kernel in self._kernels), default=0)
            job = lang.stack(DType.int64, Job.VALUES + most)
            job[Job.FRAME] = frame.address
            job[Job.LOCAL] = frame[Frame.SCRATCH] + known.size(scratch_bytes)
            job[Job.LOCAL_BYTES] = known.size(self.local_bytes)
            if self.shares:
                job[Job.COUNTERS] = lang.stack(DType.int64, MAX_THREADS * COUNTER_WORDS).address
            numbered = enumerate(self._kernels)
            for step in self._steps:
                if isinstance(step, Repeat):
                    with lang.loop(known.size(step.step.extent)) as index:
                        inside = lang.Sizes({**known.known, step.step: index})
                        for _ in step.kernels:
                            self._call(frame, job, inside, *next(numbered))
                else:
                    self._call(frame, job, known, *next(numbered))

        return self._module.define(name, [WORDS], body)

    def _call(self, frame: Pointer, job: Pointer, known: lang.Sizes, number: int, kernel: Written) -> None:
        addresses = [_address(frame, known, self._locations[buffer]) for buffer in kernel.buffers]
        for n, value in enumerate([*addresses, *map(known.size, kernel.symbols)]):
            job[Job.VALUES + n] = value
        worth_sharing = self._is_long * (kernel.nanoseconds >= SHARED_KERNEL_NANOSECONDS) * kernel.has_tasks
        threads = lang.select(known.condition(worth_sharing), frame[Frame.THREADS], int(kernel.has_tasks))
        self._launch(job, kernel.callee.address, threads, number)


def _launch(job: Pointer, kernel: Value, threads: Value, number: Value) -> None:
    """Run one kernel, and time it if asked. `threads` is 0 for a kernel with no tasks."""
    frame = lang.pointer(job[Job.FRAME], DType.int64)
    clocks = lang.pointer(frame[Frame.CLOCKS], DType.int64)

    def count_ticks(sign: int) -> None:
        with lang.when(clocks.address.ne(0)):
            clocks[number] = clocks[number] + sign * named_intrinsic("readcyclecounter", DType.int64, 1)

    job[Job.THREADS] = lang.greater(threads, 1)
    with lang.loop(threads) as thread:
        lang.pointer(job[Job.COUNTERS], DType.int64)[thread * COUNTER_WORDS] = 0
    count_ticks(-1)
    lang.branch(
        threads > 1,
        lambda: lang.function_at(frame[Frame.SHARE])(frame[Frame.POOL], kernel, job, threads),
        lambda: lang.function_at(kernel)(job, 0),
    )
    count_ticks(1)


def _address(frame: Pointer, known: lang.Sizes, location: Location) -> Value:
    at = known.size(location.at)
    if location.space == "argument":
        return frame[at + Frame.VALUES]
    if location.space == "weight":
        return lang.pointer(frame[Frame.WEIGHTS], DType.int64)[at]
    return frame[Frame.CONSTANTS if location.space == "constant" else Frame.SCRATCH] + at
