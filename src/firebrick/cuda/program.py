"""Writes a planned program: its kernels as PTX, and the Python that launches them in order."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence
from typing import Any

from firebrick import lang
from firebrick.cuda.host_code import HostCode, measure_text
from firebrick.cuda.kernels import Address, KernelWriter
from firebrick.cuda.launches import Action, Divider, HostLoop, Launch
from firebrick.cuda.machine import BLOCK_WIDTH, SHARED_SCRATCH_BYTES, has_fast_halves
from firebrick.cuda.manifest import Base, Manifest
from firebrick.cuda.products import LibraryCall
from firebrick.cuda.schedule import schedule
from firebrick.graph import Size, Symbol, sizes
from firebrick.plan import Kernel, Program, Step, plan
from firebrick.plan.memory import buffers_of
from firebrick.plan.program import kernels_in
from firebrick.runtime.target import Target
from firebrick.tensor import Function, Tensor

# A graph's call copies each argument in and each result out, and each copy costs as much as a launch. So it
# must save this many launches more than that.
REPLAY_GAIN = 4


def emit(function: Function, module: lang.Module, target: Target, foreseen: Container[Symbol]) -> Manifest:
    """`foreseen` are the symbols whose typical values a call is likely to have: not those set by data."""
    halves = function.precision == "half" and has_fast_halves(target)
    program = plan(function, functools.partial(schedule, halves=halves))
    symbols, arguments = function.symbols, len(function.tensors) + len(function.results)

    writer = _Writer(module, program, arguments)
    prepare, prepare_bytes, _ = writer.phase("prepare", program.prepare, program.prepare_scratch_bytes, ())
    writer.may_fail = False
    run, run_bytes, launches = writer.phase("run", program.run, program.scratch_bytes, symbols)

    read = {program.locations[b] for kernel in kernels_in(program.run) for b in buffers_of(kernel)}
    read_weights = {location.at for location in read if location.space == "weight"}
    replays = launches >= arguments + REPLAY_GAIN and all(symbol in foreseen for symbol in symbols)
    return Manifest(
        source="\n\n".join([measure_text(function, symbols, run_bytes), prepare, run]),
        parameters=[p.dtype.name if isinstance(p, Tensor) else None for p in function.parameters],
        results=[result.dtype.name for result in function.results],
        weights=program.weights,
        weights_in_run=[position in read_weights for position in range(len(program.weights))],
        library_results=len(writer.library_slots),
        constant_bytes=program.constant_bytes,
        prepare_scratch_bytes=sizes.high(prepare_bytes),
        steps=writer.steps,
        kernels=writer.summaries,
        may_fail=writer.may_fail,
        failures=tuple(writer.failures),
        requirements=[requirement.message for requirement in function.requirements],
        replayed=list(map(_typical, function.parameters)) if replays else None,
    )


def _typical(parameter: Tensor | Symbol) -> Any:
    return list(map(sizes.typical, parameter.shape)) if isinstance(parameter, Tensor) else parameter.typical


class _Writer:
    def __init__(self, module: lang.Module, program: Program, arguments: int) -> None:
        self.steps: list[Sequence[Any]] = []
        self.summaries: list[tuple[str, Sequence[str]]] = []
        self.failures: dict[str, int] = {}
        self.may_fail = False
        self._module, self._locations = module, dict(program.locations)
        self._first = {"argument": Base.VALUES + 0, "weight": Base.VALUES + arguments}
        # A library's result takes a base for the place that the plan gave it, and so is freed as planned.
        self.library_slots: dict[Size, int] = {}
        self._returned: dict[Tensor, int] = {}
        for kernel in kernels_in(program.run):
            if isinstance(kernel.routine, LibraryCall):
                buffer = kernel.stores[0].buffer
                slot = self.library_slots.setdefault(program.locations[buffer].at, len(self.library_slots))
                self._returned[buffer] = self._first["weight"] + len(program.weights) + slot

    def phase(
        self, name: str, steps: Sequence[Step], planned_bytes: Size, symbols: tuple[Symbol, ...]
    ) -> tuple[str, Size, int]:
        """Its Python, the bytes of scratch memory that it needs, and its typical count of launches."""
        divider, code = Divider(self._locations, planned_bytes), HostCode()
        actions = divider.divide(steps)
        alone = len(actions) == 1 and isinstance(actions[0], Launch) and actions[0].width == BLOCK_WIDTH
        most = sizes.high(divider.scratch_bytes)
        shared = most if alone and most <= SHARED_SCRATCH_BYTES else None
        parameters = ["launch", "library", "at", *map(code.name, symbols)]
        count = self._write(
            code, KernelWriter(self._module, self._address, self.failures, shared), actions, symbols
        )
        return code.text(name, parameters), divider.scratch_bytes if shared is None else 0, count

    def _address(self, buffer: Tensor) -> Address:
        location = self._locations[buffer]
        if buffer in self._returned:
            return self._returned[buffer], 0
        if location.space in self._first:
            return self._first[location.space] + sizes.high(location.at), 0
        return int(Base.CONSTANTS if location.space == "constant" else Base.SCRATCH), location.at

    def _write(
        self, code: HostCode, kernels: KernelWriter, actions: Sequence[Action], symbols: tuple[Symbol, ...]
    ) -> int:
        count = 0
        for action in actions:
            if isinstance(action, HostLoop):
                with code.loop(action.step, action.step.extent):
                    each = self._write(code, kernels, action.actions, (*symbols, action.step))
                count += each * sizes.typical(action.step.extent)
                continue
            if isinstance(action, Launch):
                self._launch(code, action, *kernels.write(action, symbols))
            else:
                self._call_library(code, action)
            parts = action.kernels if isinstance(action, Launch) else (action,)
            origins = dict.fromkeys(str(origin) for part in parts for origin in part.origins if origin.op)
            self.summaries.append(
                (parts[0].label if len(parts) == 1 else f"{len(parts)} steps", list(origins))
            )
            count += 1
        return count

    def _launch(self, code: HostCode, launch: Launch, name: str, words: list[Address | Symbol]) -> None:
        def text(word: Address | Symbol) -> str:
            if isinstance(word, Symbol):
                return code.name(word)
            return f"at[{int(word[0])}]" + ("" if word[1] == 0 else f" + {code.number(word[1])}")

        self.may_fail |= (Base.FAILURE, 0) in words
        code.line(
            f"launch({len(self.steps)}, {code.number(launch.blocks)}, {', '.join(map(text, words)) or 0})"
        )
        self.steps.append((name, launch.width, max(len(words), 1)))

    def _call_library(self, code: HostCode, kernel: Kernel) -> None:
        assert isinstance(kernel.routine, LibraryCall)
        views = []
        for view in kernel.routine.views:
            buffer, first = kernel.operands[view.source].at([0] * view.source.rank).args
            base, offset = self._address(buffer)
            start = code.number(offset + (first + view.offset) * buffer.dtype.itemsize)
            views.append(f"({base}, {start}, {code.listed(view.shape)}, {code.listed(view.strides)})")
        result = kernel.stores[0].buffer
        count = code.number(result.numel)
        code.line(f"library({len(self.steps)}, {self._returned[result]}, {count}, {', '.join(views)})")
        self.steps.append((kernel.routine.function, result.dtype.name, dict(kernel.routine.options)))
