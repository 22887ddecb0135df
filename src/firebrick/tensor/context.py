"""What is recorded while tensors are built: where each comes from, and what its sizes must satisfy."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from firebrick.errors import CompileError
from firebrick.graph.sizes import Size, holds


@dataclass(frozen=True)
class Origin:
    """The graph node that a tensor was made for."""

    op: str = ""
    source: str = ""

    def __str__(self) -> str:
        return f"{self.op} at {self.source}" if self.source else self.op


@dataclass(frozen=True)
class Requirement:
    """A condition on sizes that each call checks before any kernel runs."""

    condition: Size
    message: str


_current: ContextVar[tuple[Origin, list[Requirement]]] = ContextVar("tracing")


@contextmanager
def tracing(origin: Origin, requirements: list[Requirement]) -> Iterator[None]:
    """Mark the tensors made inside with their origin, and append what they require to the list."""
    token = _current.set((origin, requirements))
    try:
        yield
    finally:
        _current.reset(token)


def current_origin() -> Origin:
    return _current.get((Origin(), []))[0]


def require(condition: Size, message: str) -> None:
    """State what must hold for reads to stay in bounds. What cannot be proven now is checked in each call."""
    if holds(condition):
        return
    origin, requirements = _current.get()
    if condition == 0:
        raise CompileError(f"{origin}: {message}")
    requirements.append(Requirement(condition, f"{origin}: {message}"))
