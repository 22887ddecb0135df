"""The buffers that a model mutates: the one thing that its calls share, and so the one thing under a lock."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

_states: weakref.WeakSet[State] = weakref.WeakSet()


class State:
    """`values` is replaced whole and never written, so no failed call or fork can leave half an update."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = tuple(values)
        self.lock = threading.Lock()
        _states.add(self)

    def replace(self, values: Sequence[Any]) -> None:
        with self.lock:
            self.values = tuple(values)

    def threaded_through(self, function: Callable[..., tuple[Any, ...]]) -> Callable[..., tuple[Any, ...]]:
        """`function` takes the state last, and returns the new state last."""
        count = len(self.values)

        def step(*inputs: Any) -> tuple[Any, ...]:
            with self.lock:
                results = function(*inputs, *self.values)
                self.values = results[-count:]
            return results

        return step if count else function


def _release_all() -> None:
    """The threads that held these locks do not exist in a forked child."""
    for state in _states:
        state.lock = threading.Lock()


os.register_at_fork(after_in_child=_release_all)
