"""Fetches the large maps of a kernel while its tiles multiply, so that staging and epilogues do not wait.

Tasks go through a channels-last map from its start to its end. So no index has to be worked out: a task that
is a tenth of the way through fetches what lies a little more than a tenth of the way through each map.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from firebrick import lang
from firebrick.cpu.scope import Scope
from firebrick.cpu.site import Site
from firebrick.graph import Axis, DType, Size, sizes
from firebrick.graph.terms import walk
from firebrick.plan.memory import byte_size
from firebrick.tensor import Expr, Tensor

# As shares of the second-level cache: a map that is surely still there, and the most to fetch before its use.
CACHED_SHARE, AHEAD_SHARE = 1 / 2, 1 / 3


@dataclass(frozen=True)
class Streams:
    wanted: Mapping[Tensor, Size]  # each buffer, and whether it is worth fetching in this call
    position: Size = 0  # of the task whose part of the buffers is to be fetched
    tasks: Size = 1

    def fetcher(self, outer: Scope, turns: Size) -> Callable[[], None]:
        """What to call before each of so many tiles."""
        cursors = []
        for buffer, condition in self.wanted.items():
            cursor, quota = lang.Variable(0), lang.Variable(0)
            with outer.given(condition * (self.position < self.tasks)) as scope:
                share = sizes.ceildiv(byte_size(buffer), lang.CACHE_LINE * self.tasks)
                cursor.set(scope.size(self.position * share))
                quota.set(scope.size(sizes.ceildiv(share, turns)))
            cursors.append((outer.memory[buffer].cast(DType.uint8), cursor, quota.get()))

        def fetch() -> None:
            for memory, cursor, quota in cursors:
                with lang.loop(cursor.get() + quota, start=cursor.get()) as line:
                    (memory + line * lang.CACHE_LINE).prefetch(2)
                cursor.set(cursor.get() + quota)

        return fetch


def streamed_buffers(site: Site, image: Tensor, parts: Size) -> dict[Tensor, Size]:
    """For `Streams`, if fetching runs ahead by one of so many parts of each buffer."""
    kernel, cache = site.kernel, site.scope.machine.level2_bytes
    staged, unreal = kernel.operands[image], {store.buffer for store in kernel.stores if not store.kept}
    found = [
        *_channels_last([staged.body], staged.axes[-1], image.numel),
        *_channels_last(kernel.nest.exprs, kernel.axes[-1], sizes.product(site.shape)),
    ]
    wanted: dict[Tensor, Size] = {}
    total: Size = 0
    for buffer in dict.fromkeys(found):
        if buffer not in unreal and (is_large := byte_size(buffer) > int(CACHED_SHARE * cache)) != 0:
            total += byte_size(buffer)
            wanted[buffer] = is_large * (total <= int(AHEAD_SHARE * cache) * parts)
    return {buffer: condition for buffer, condition in wanted.items() if condition != 0}


def _channels_last(exprs: Sequence[Expr], channel: Axis, elements: Size) -> list[Tensor]:
    """The buffers that are read along the channels, and of which no small part is."""
    reads = (term.args for term in walk(*exprs) if term.op == "read")
    return [
        buffer
        for buffer, offset in reads
        if sizes.split(offset, channel)[0] == 1 and sizes.typical(buffer.numel) <= sizes.typical(elements)
    ]
