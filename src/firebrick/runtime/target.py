"""The CPU that code is generated for."""

from __future__ import annotations

import functools
import itertools
import os
from importlib import import_module
from types import ModuleType

import numpy as np

from firebrick.graph.frozen import frozen
from firebrick.runtime import cache
from firebrick.runtime.library import toolchain
from firebrick.runtime.platforms import BASELINES

USUAL_LEVEL2_BYTES = 512 * 1024

# The lines of /proc/cpuinfo that tell one kind of CPU from another, on x86-64 and on Arm.
_IDENTIFYING = "vendor_id", "cpu family", "model", "stepping", "flags", "Features", "CPU "


@frozen
class Target:
    triple: str
    cpu: str  # what code is tuned for
    features: frozenset[str]  # what code may use
    level2_bytes: int = USUAL_LEVEL2_BYTES  # of one core

    def __str__(self) -> str:
        return " ".join([self.triple, self.cpu, str(self.level2_bytes), *sorted(self.features)])


@functools.cache
def host() -> Target:
    """This machine. The cache keeps LLVM's answer, since loading LLVM takes longer than loading a model."""
    identity = _cpu_identity()
    key = cache.key("host", identity)
    known = cache.fetch(key) if identity else None
    if known is None:
        with toolchain():
            known = cache.Code(b"", _ask_llvm())
        cache.store(key, known)
    triple, cpu, features = known.manifest
    return Target(triple, cpu, frozenset(features), _level2_bytes())


def numpy_core() -> ModuleType:
    core = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    return import_module(f"{core}._multiarray_umath")


def _ask_llvm() -> tuple[str, str, list[str]]:
    import llvmlite.binding as llvm

    try:
        features = {name for name, present in llvm.get_host_cpu_features().items() if present}
    except RuntimeError:  # on Arm, LLVM has only /proc/cpuinfo to go by
        features = set()
    features |= BASELINES[os.uname().machine]
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), sorted(features)


def _cpu_identity() -> str:
    """Differs between any two CPUs that LLVM tells apart, or else is empty."""
    try:
        with open("/proc/cpuinfo", errors="replace") as listing:
            first = [
                line for line in itertools.takewhile(str.strip, listing) if line.startswith(_IDENTIFYING)
            ]
    except OSError:
        return ""
    # NumPy has asked the CPU itself, so it sees what an emulator such as Valgrind takes away.
    return repr((first, numpy_core().__cpu_features__)) if first else ""


def _level2_bytes() -> int:
    try:
        with open("/sys/devices/system/cpu/cpu0/cache/index2/size", "rb") as size:
            return int(size.read().strip().removesuffix(b"K")) * 1024
    except (OSError, ValueError):
        return USUAL_LEVEL2_BYTES
