"""The CPU that code is generated for."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm

_LEVEL2_SIZE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str]
    level2_bytes: int = 512 * 1024  # of one core


@functools.cache
def host() -> Target:
    features = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, _level2_bytes())


def _level2_bytes() -> int:
    try:
        return int(_LEVEL2_SIZE.read_text().strip().removesuffix("K")) * 1024
    except (OSError, ValueError):
        return Target.level2_bytes
