"""The CPU that code is generated for."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str]


@functools.cache
def host() -> Target:
    features = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
