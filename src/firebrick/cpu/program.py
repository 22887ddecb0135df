"""Writes a planned program: a function per kernel, and the two that call them in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from firebrick import lang
from firebrick.cpu import maps
from firebrick.cpu.machine import SHARED_CALL_NANOSECONDS, SHARED_KERNEL_NANOSECONDS, Machine, machine_of
from firebrick.cpu.nest import write_reduction
from firebrick.cpu.schedule import scheduler
from firebrick.cpu.scope import Scope
from firebrick.cpu.site import COUNTER_WORDS, CpuRoutine, Job, Site
from firebrick.graph import DType, Size, Symbol, sizes
from firebrick.lang import Pointer, PointerTo, Value
from firebrick.lang.values import named_intrinsic
from firebrick.plan import Kernel, Program, Repeat, Step, plan
from firebrick.plan.memory import buffers_of
from firebrick.plan.printing import program_text
from firebrick.plan.program import kernels_in
from firebrick.runtime.body import MAX_THREADS, Body, Frame, KernelSummary
from firebrick.runtime.target import Target
from firebrick.tensor import Function, Tensor

WORDS = PointerTo(DType.int64)


@dataclass(frozen=True)
class _Written:
    callee: lang.Callee
    buffers: list[Tensor]
    nanoseconds: Size
    local_bytes: Size
    has_tasks: bool


def emit(function: Function, module: lang.Module, target: Target) -> Body:
    machine = machine_of(target, function.precision)
    program = plan(function, scheduler(machine, function))
    tensors = [parameter for parameter in function.parameters if isinstance(parameter, Tensor)]
    given = (*function.parameters, *(extent for tensor in tensors for extent in tensor.shape))
    symbols = tuple(dict.fromkeys(value for value in given if isinstance(value, Symbol)))
    failures: dict[str, int] = {}

    prepare = _Sequence(program, program.prepare, machine, module, (), failures, shares=False)
    run = _Sequence(program, program.run, machine, module, symbols, failures, shares=True)
    scratch_bytes = program.prepare_scratch_bytes
    return Body(
        run=run.define("run", program.scratch_bytes, len(tensors) + len(function.results)),
        prepare=prepare.define("prepare", scratch_bytes, 0),
        symbols=symbols,
        weights=program.weights,
        constant_bytes=program.constant_bytes,
        prepare_scratch_bytes=scratch_bytes + sizes.high(prepare.local_bytes),
        scratch_bytes=program.scratch_bytes,
        local_bytes=run.local_bytes,
        nanoseconds=run.nanoseconds,
        shares=run.shares,
        failures=tuple(failures),
        kernels=tuple(
            KernelSummary(_label(k), tuple(str(o) for o in k.origins if o.op), _flops(k) * repeats)
            for k, repeats in _with_repeats(program.run)
        ),
    )


def describe(function: Function, target: Target) -> str:
    """The kernels, as text."""
    return program_text(plan(function, scheduler(machine_of(target, function.precision), function)), _label)


def _label(kernel: Kernel) -> str:
    return f"{kernel.routine or 'map'} {[axis.extent for axis in kernel.axes]}"


def _flops(kernel: Kernel) -> Size:
    shape = tuple(axis.extent for axis in kernel.axes)
    return kernel.routine.flops(shape) if isinstance(kernel.routine, CpuRoutine) else 0


def _with_repeats(steps: Sequence[Step]) -> list[tuple[Kernel, Size]]:
    return [
        (k, step.step.extent if isinstance(step, Repeat) else 1)
        for step in steps
        for k in kernels_in((step,))
    ]


class _Sequence:
    """The kernels of one phase."""

    def __init__(
        self,
        program: Program,
        steps: tuple[Step, ...],
        machine: Machine,
        module: lang.Module,
        symbols: tuple[Symbol, ...],
        failures: dict[str, int],
        shares: bool,
    ) -> None:
        self._program, self._steps, self._machine, self._module = program, steps, machine, module
        self._symbols, self._failures = symbols, failures
        kernels = _with_repeats(steps)
        times = [
            maps.nanoseconds(machine, _flops(k) // 2 + maps.operations(maps.nest_of(k))) for k, _ in kernels
        ]
        self.nanoseconds = sizes.total(time * repeats for time, (_, repeats) in zip(times, kernels))
        shares = shares and sizes.high(self.nanoseconds) >= SHARED_CALL_NANOSECONDS
        in_steps = [(k, (s.step,) if isinstance(s, Repeat) else ()) for s in steps for k in kernels_in((s,))]
        self._written = [
            self._write(
                kernel, symbols + step, time, shares and sizes.high(time) >= SHARED_KERNEL_NANOSECONDS
            )
            for (kernel, step), time in zip(in_steps, times)
        ]
        self.shares = any(written.has_tasks for written in self._written)
        self.local_bytes: Size = 0
        for written in self._written:
            self.local_bytes = sizes.maximum(self.local_bytes, written.local_bytes)

    def _write(self, kernel: Kernel, symbols: tuple[Symbol, ...], time: Size, shared: bool) -> _Written:
        buffers, sites = buffers_of(kernel), []

        def body(job: Pointer, worker: Value) -> None:
            def fail(message: str, index: Value, extent: Value) -> None:
                frame = lang.pointer(job[Job.FRAME], DType.int64)
                frame[Frame.FAILURE] = 1 + self._failures.setdefault(message, len(self._failures))
                frame[Frame.BAD_INDEX], frame[Frame.BAD_EXTENT] = index, extent

            memory = {b: lang.pointer(job[Job.VALUES + n], b.dtype) for n, b in enumerate(buffers)}
            values = {symbol: job[Job.VALUES + len(buffers) + n] for n, symbol in enumerate(symbols)}
            scope = Scope(self._machine, values, memory, fail, write_reduction)
            sites.append(Site(kernel, self._module, scope, job, worker, shared))
            if isinstance(kernel.routine, CpuRoutine):
                kernel.routine.write(sites[0])
            else:
                maps.write_map(sites[0])

        name = "map" if kernel.routine is None else type(kernel.routine).__name__.lower()
        callee = self._module.define(name, [WORDS, DType.int64], body)
        return _Written(callee, buffers, time, sites[0].local_bytes, sites[0].has_tasks)

    def define(self, name: str, scratch_bytes: Size, arguments: int) -> lang.Callee:
        launch = self._module.define("launch", [WORDS, DType.int64, DType.int64, DType.int64], self._launch)

        def body(frame: Pointer) -> None:
            known = lang.Sizes({s: frame[Frame.VALUES + arguments + n] for n, s in enumerate(self._symbols)})
            most = max((len(written.buffers) for written in self._written), default=0)
            job = lang.stack(DType.int64, Job.VALUES + most + len(self._symbols) + 1)
            job[Job.FRAME] = frame.address
            job[Job.LOCAL] = frame[Frame.SCRATCH] + known.size(scratch_bytes)
            job[Job.LOCAL_BYTES] = known.size(self.local_bytes)
            if self.shares:
                job[Job.COUNTERS] = lang.stack(DType.int64, MAX_THREADS * COUNTER_WORDS).address
            numbered = enumerate(self._written)

            def call(known: lang.Sizes, symbols: tuple[Symbol, ...]) -> None:
                number, written = next(numbered)
                values = [
                    *(self._address(frame, known, b) for b in written.buffers),
                    *map(known.size, symbols),
                ]
                for n, value in enumerate(values):
                    job[Job.VALUES + n] = value
                large = (written.nanoseconds >= SHARED_KERNEL_NANOSECONDS) * written.has_tasks
                worth_waking = known.condition(large * (self.nanoseconds >= SHARED_CALL_NANOSECONDS))
                threads = lang.select(worth_waking, frame[Frame.THREADS], int(written.has_tasks))
                launch(job, written.callee.address, threads, number)

            for step in self._steps:
                if isinstance(step, Repeat):
                    with lang.loop(known.size(step.step.extent)) as index:
                        inside = lang.Sizes({**known.known, step.step: index})
                        for _ in step.kernels:
                            call(inside, (*self._symbols, step.step))
                else:
                    call(known, self._symbols)

        return self._module.define(name, [WORDS], body)

    @staticmethod
    def _launch(job: Pointer, kernel: Value, threads: Value, number: Value) -> None:
        """Run one kernel, and time it if asked. `threads` is 0 for a kernel with no tasks."""
        frame = lang.pointer(job[Job.FRAME], DType.int64)
        clocks = lang.pointer(frame[Frame.CLOCKS], DType.int64)

        def count_ticks(sign: int) -> None:
            with lang.when(clocks.address.ne(0)):
                clocks[number] = clocks[number] + sign * named_intrinsic("readcyclecounter", DType.int64, 1)

        job[Job.THREADS] = threads
        with lang.loop(threads) as thread:
            lang.pointer(job[Job.COUNTERS], DType.int64)[thread * COUNTER_WORDS] = 0
        count_ticks(-1)
        lang.branch(
            threads > 1,
            lambda: lang.function_at(frame[Frame.SHARE])(frame[Frame.POOL], kernel, job, threads),
            lambda: lang.function_at(kernel)(job, 0),
        )
        count_ticks(1)

    def _address(self, frame: Pointer, known: lang.Sizes, buffer: Tensor) -> Value:
        location = self._program.locations[buffer]
        at = known.size(location.at)
        if location.space == "argument":
            return frame[at + Frame.VALUES]
        if location.space == "weight":
            return lang.pointer(frame[Frame.WEIGHTS], DType.int64)[at]
        return frame[Frame.CONSTANTS if location.space == "constant" else Frame.SCRATCH] + at
