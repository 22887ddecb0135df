"""Loops and branches, as `with` blocks. A value made inside a block may leave it only in a `Variable`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from firebrick.lang.emitter import emit, jump, land, new_label
from firebrick.lang.memory import Pointer, Variable
from firebrick.lang.values import Value


def _unless(condition: Value, label: str) -> None:
    onward = new_label()
    emit(f"br {condition}, label %{onward}, label %{label}")
    emit(f"{onward}:")


@contextmanager
def when(condition: Value) -> Iterator[None]:
    end = new_label()
    _unless(condition, end)
    yield
    land(end)


def branch(condition: Value, then: Callable[[], object], otherwise: Callable[[], object]) -> None:
    end = new_label()
    with when(condition):
        then()
        jump(end)
    otherwise()
    land(end)


@contextmanager
def repeat() -> Iterator[Callable[[Value], None]]:
    """An endless loop. It yields `proceed_if(condition)`, which leaves the loop when the condition fails."""
    start, end = new_label(), new_label()
    land(start)
    yield lambda condition: _unless(condition, end)
    jump(start)
    land(end)


@contextmanager
def loop(stop: Value | int, start: Value | int = 0, step: Value | int = 1) -> Iterator[Value]:
    """`for i in range(start, stop, step)`, with a positive step. LLVM neither unrolls nor vectorises it."""
    counter = Variable(start)
    with repeat() as proceed_if:
        index = counter.get()
        proceed_if(index < stop)
        yield index
        counter.set(index + step)


def leave(result: Value | Pointer | None = None) -> None:
    """Return from the function."""
    emit(f"ret {'void' if result is None else result}")
    emit(f"{new_label()}:")
