"""Measures the time that each kernel of a call takes."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

from firebrick.graph.frozen import frozen
from firebrick.runtime import process
from firebrick.runtime.executable import Call, Executable
from firebrick.runtime.state import State

PROFILE_SECONDS = 0.2


@frozen
class KernelTime:
    label: str  # the schedule and the shape
    origins: tuple[str, ...]  # the operators and source lines that it computes
    seconds: float  # per call


def profile(
    executable: Executable, threads: int, state: State, use: Callable[[Call], object]
) -> list[KernelTime]:
    """The kernels that run when `use` is given the model, in order. `state` is left as it is."""
    clocks = {
        function: np.zeros(len(function.manifest.kernels), np.int64) for function in executable.functions
    }
    call = executable.caller(threads, State(state.values), clocks).call()
    use(call)  # the first call pays for memory that the others reuse
    for counts in clocks.values():
        counts.fill(0)

    calls, start, first_tick = 0, time.perf_counter(), process.ticks()
    while not calls or time.perf_counter() - start < PROFILE_SECONDS:
        use(call)
        calls += 1
    seconds_per_tick = (time.perf_counter() - start) / max(process.ticks() - first_tick, 1)
    return [
        KernelTime(label, tuple(origins), int(count) * seconds_per_tick / calls)
        for function, counts in clocks.items()
        if counts.any()
        for (label, origins), count in zip(function.manifest.kernels, counts)
    ]
