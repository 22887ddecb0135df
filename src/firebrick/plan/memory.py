"""Places buffers. Those whose lives do not overlap share memory, whatever their sizes turn out to be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass

from firebrick.graph import Size, sizes
from firebrick.graph.terms import walk
from firebrick.plan.program import Kernel, Step, kernels_in
from firebrick.tensor import Tensor

# Every buffer starts on a cache line.
ALIGNMENT = 64


def buffers_of(kernel: Kernel) -> list[Tensor]:
    """The buffers that a kernel reads or writes in memory."""
    roots = [operand.body for operand in kernel.operands.values()]
    roots += [expr for store in kernel.stores for expr in (store.value, store.target)]
    unreal = {store.buffer for store in kernel.stores if not store.kept}
    touched = dict.fromkeys(term.args[0] for term in walk(*roots) if term.op == "read")
    return [buffer for buffer in touched if buffer not in unreal]


def byte_size(buffer: Tensor) -> Size:
    return buffer.numel * buffer.dtype.itemsize


def lay_end_to_end(byte_sizes: Iterable[Size]) -> tuple[list[Size], Size]:
    """The offset of each, and the total."""
    offsets: list[Size] = [0]
    for size in byte_sizes:
        offsets.append(offsets[-1] + sizes.round_up(size, ALIGNMENT))
    return offsets[:-1], offsets[-1]


@dataclass(eq=False)
class _Slot:
    size: Size = 0
    typical: int = 0


def place_scratch(steps: tuple[Step, ...], placed: Container[Tensor]) -> tuple[dict[Tensor, Size], Size]:
    """The offset of each buffer that has no place yet, and the bytes that they need together."""
    touched = [
        dict.fromkeys(b for kernel in kernels_in((step,)) for b in buffers_of(kernel) if b not in placed)
        for step in steps
    ]
    last_use = {buffer: time for time, buffers in enumerate(touched) for buffer in buffers}
    dying: dict[int, list[_Slot]] = defaultdict(list)
    slots: dict[Tensor, _Slot] = {}
    free: list[_Slot] = []
    for time, buffers in enumerate(touched):
        for buffer in buffers:
            if buffer not in slots:
                slots[buffer] = _take(free, byte_size(buffer))
                dying[last_use[buffer]].append(slots[buffer])
        free += dying.pop(time, [])
    distinct = list(dict.fromkeys(slots.values()))
    offsets, total = lay_end_to_end(slot.size for slot in distinct)
    starts = dict(zip(distinct, offsets))
    return {buffer: starts[slot] for buffer, slot in slots.items()}, total


def _take(free: list[_Slot], size: Size) -> _Slot:
    """The smallest free slot that fits, or else the largest. A tie goes to the one still in cache."""
    needed = sizes.typical(size)
    slot = min(reversed(free), key=lambda s: (s.typical < needed, abs(s.typical - needed)), default=None)
    if slot is None:
        slot = _Slot()
    else:
        free.remove(slot)
    slot.size, slot.typical = sizes.maximum(slot.size, size), max(slot.typical, needed)
    return slot
