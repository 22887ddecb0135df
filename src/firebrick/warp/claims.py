"""Launches that update the same memory take turns, in the order of their arrival.

So an atomic operation stays the plain one that Warp compiles, which is many times as fast as a locked one.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

Extent = tuple[int, int]  # the first address, and the one after the last
EVERYTHING = (0, 2**64)

_queue: list[tuple[Any, Callable[[], list[Extent]]]] = []
os.register_at_fork(after_in_child=_queue.clear)


def overlap(one: Extent, other: Extent) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def in_turn(extents: Callable[[], list[Extent]], work: Callable[..., T], *arguments: Any) -> T:
    """Do the work once all earlier work on that memory is done. With none under way, nobody asks which."""
    running = threading.Lock()
    claim = (running, extents)
    with running:
        try:
            _queue.append(claim)
            for earlier in _queue.copy():
                if earlier is claim:
                    break
                theirs = earlier[1]()
                if any(overlap(one, other) for one in extents() for other in theirs):
                    with earlier[0]:
                        pass
            return work(*arguments)
        finally:
            _queue.remove(claim)
