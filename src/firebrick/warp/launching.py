"""A launch on the CPU: finds the kernel's code, and runs either that or its twin."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
import warnings
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter_ns, thread_time_ns
from typing import Any

import warp as wp
from warp._src import context

from firebrick.runtime.cores import usable_cores
from firebrick.warp.claims import Extent, in_turn
from firebrick.warp.effects import Effects, effects_of
from firebrick.warp.source import Source
from firebrick.warp.tracing import Use
from firebrick.warp.twin import Twin, twin_text

# Waking a worker takes some 50 µs, and checking the arguments for shared memory some 10.
WORTH_SPLITTING_NANOSECONDS = 150_000
# A launch that ends this soon has not waited for anything.
BRIEF_NANOSECONDS = 5_000
# What a thread is taken to cost until a launch has been timed.
GUESSED_NANOSECONDS = 50
# Logging a write and making it later, with a margin: a kernel that does little else is better left serial.
POSTPONING_NANOSECONDS = 12

# Warp may be entered from several threads, but not while one of them adds an overload or loads a module.
loading = threading.RLock()
os.register_at_fork(before=loading.acquire, after_in_parent=loading.release, after_in_child=loading.release)

_bounds = functools.lru_cache(1024)(context._build_launch_bounds_from_tuple)


class Prepared:
    """What is known of one compiled kernel. It lives as long as that code does."""

    def __init__(self, kernel: Any, code: Any, forward: Any) -> None:
        self.forward, self.name, self.axes = (
            forward,
            code.get_kernel_mangled_name(kernel),
            kernel.adj.kernel_dim,
        )
        self.options = kernel.module.resolved_options[1]
        self.source = _source(code.binary_path)
        if self.source is None or self.options["strip_hash"] or self.options["extra_cpu_preamble"]:
            self.effects = Effects(self.axes, "its source is not all Warp's own", updates_anything=True)
        else:
            types = {argument.label: argument.type for argument in kernel.adj.args}
            self.effects = effects_of(self.source, f"{self.name}_cpu_kernel_forward", types, self.axes)
        # A module's tiles lie in one arena, which each of its kernels resets. `id` stands for its address.
        self.arena: list[Extent] = [(id(code), id(code) + 1)] if self.source and self.source.has_tiles else []
        updates = any(Use.UPDATE in array.uses for array in self.effects.arrays)
        self.takes_turns = bool(updates or self.effects.updates_anything or self.arena)
        self.splits = self.effects.doubt is None and usable_cores() > 1
        self.twin: Twin | None = None
        # Per thread, in the last launch.
        self.nanoseconds: float = GUESSED_NANOSECONDS + POSTPONING_NANOSECONDS * len(self.effects.postponed)
        self.writes: float = len(self.effects.postponed)

    def launch(self, bounds: Any, arguments: Any) -> None:
        if self.takes_turns:
            in_turn(lambda: self.arena + self.effects.updated(arguments), self._run, bounds, arguments)
        else:
            self._run(bounds, arguments)

    def _run(self, bounds: Any, arguments: Any) -> None:
        size = bounds.size
        gain = size * (self.nanoseconds - POSTPONING_NANOSECONDS * self.writes)
        if gain >= WORTH_SPLITTING_NANOSECONDS and (twin := self._twin_for(bounds, arguments)):
            threads, writes, nanoseconds = twin.run(bounds, arguments, self.writes)
            if threads:
                self.nanoseconds, self.writes = nanoseconds / threads, writes / threads
        else:
            used, start = thread_time_ns(), perf_counter_ns()
            self.forward(ctypes.byref(bounds), ctypes.byref(arguments))
            elapsed = perf_counter_ns() - start
            # The thread's own clock leaves out waits for the interpreter, but is slow to read.
            self.nanoseconds = (elapsed if elapsed < BRIEF_NANOSECONDS else thread_time_ns() - used) / size

    def _twin_for(self, bounds: Any, arguments: Any) -> Twin | None:
        # With more dimensions than `tid` gives, several threads have the same coordinates.
        distinct = bounds.coord_mult <= 1 and bounds.size > 1
        if not (self.splits and distinct and self.effects.independent(arguments)):
            return None
        with loading:
            if self.twin is None and self.splits and self.source:
                try:
                    text = twin_text(self.source, self.name, self.axes, self.effects.postponed)
                    self.twin = Twin(text, self.options, context.runtime)
                except Exception as error:  # which is the type that Warp raises
                    self.splits = False
                    warnings.warn(f"{self.name} runs on one core: {error}", RuntimeWarning, stacklevel=2)
        return self.twin


@functools.lru_cache(8)
def _source(binary: str) -> Source | None:
    """Warp keeps a module's C++ beside its object file, in a folder of the same name."""
    folder = Path(binary).parent
    try:
        return Source((folder / f"{folder.name}.cpp").read_text(encoding="utf-8"))
    except OSError:
        return None


def is_suspended() -> bool:
    """Whether Warp is in a mode in which it has to see every launch."""
    config = wp.config
    watched = config.enable_cpu_blocks or config.enable_array_function_overrides or config.print_launches
    return watched or context.runtime._apic_capture is not None


def launch(
    kernel: Any, dim: Any, values: Sequence[Any], device: Any, record_tape: bool = False
) -> Prepared | None:
    """Does what `wp.launch` does for a plain launch. Returns None, having done nothing, for any other."""
    dim, size = context._normalize_launch_dim(dim)
    if (
        not 0 < size < 2**31
        or not isinstance(kernel, wp.Kernel)
        or len(values) != len(kernel.adj.args)
        or not kernel.uses_warp_entry_point_abi
        or (record_tape and context.runtime.tape is not None)
        or is_suspended()
    ):
        return None
    with loading:
        if kernel.is_generic:
            kernel = kernel._add_normalized_overload(kernel.infer_argument_types(values))
        code = kernel.module.load(device, 1)
        hooks = code.get_kernel_hooks(kernel)
        prepared: Prepared | None = getattr(hooks, "firebrick", None)
        if prepared is None:
            if hooks.forward is None:
                return None
            prepared = hooks.firebrick = Prepared(kernel, code, hooks.forward)
    bounds, pack = _bounds(dim, prepared.axes), context.pack_arg
    packed = [bounds]  # it keeps converted arguments alive
    for parameter, value in zip(kernel.adj.args, values):
        packed.append(pack(kernel, parameter.type, parameter.label, value, device))
    prepared.launch(bounds, context._build_cpu_args_structs(kernel, hooks, packed, False)[0])
    return prepared
