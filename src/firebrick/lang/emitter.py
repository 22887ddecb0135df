"""Collects LLVM IR text for the function being written. Only `lang` sees this text."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Emitter:
    features: frozenset[str]
    declarations: dict[str, str]  # shared by the module, by name
    allocations: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=itertools.count)


_current: ContextVar[Emitter] = ContextVar("emitter")
current = _current.get


@contextmanager
def writing(emitter: Emitter) -> Iterator[None]:
    token = _current.set(emitter)
    try:
        yield
    finally:
        _current.reset(token)


def has_feature(name: str) -> bool:
    """Whether the target has an LLVM feature, such as `avx512f`. Using one that it lacks kills LLVM."""
    return name in current().features


def is_gpu() -> bool:
    """Whether the target is PTX, whose one feature is its version."""
    return any(feature.startswith("ptx") for feature in current().features)


def emit(instruction: str) -> None:
    current().lines.append(instruction)


def assign(instruction: str) -> str:
    """Emit an instruction and return the name of its result."""
    emitter = current()
    name = f"%v{next(emitter.numbers)}"
    emitter.lines.append(f"{name} = {instruction}")
    return name


def allocate(spelling: str, alignment: int) -> str:
    emitter = current()
    name = f"%v{next(emitter.numbers)}"
    emitter.allocations.append(f"{name} = alloca {spelling}, align {alignment}")
    return name


def declare(name: str, returns: str, parameters: list[str]) -> None:
    current().declarations.setdefault(name, f"declare {returns} @{name}({', '.join(parameters)})")


def new_label() -> str:
    return f"b{next(current().numbers)}"


def jump(label: str) -> None:
    """End this block. What is emitted next is unreachable until `land`."""
    emit(f"br label %{label}")
    emit(f"{new_label()}:")


def land(label: str) -> None:
    """Start the block with this label, falling into it from the current one."""
    emit(f"br label %{label}")
    emit(f"{label}:")
