"""Fetches the large maps of a kernel while its tiles multiply, so that staging and epilogues do not wait.

Tasks go through a channels-last map from its start to its end. So no index has to be worked out: a task that
is a tenth of the way through fetches what lies a little more than a tenth of the way through each map.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from firebrick import lang
from firebrick.cpu.scope import Scope
from firebrick.cpu.site import Site
from firebrick.graph import Axis, DType, Size, sizes
from firebrick.graph.terms import walk
from firebrick.tensor import Expr, Tensor

# As shares of the second-level cache: a map that is surely still there, and the most to fetch before its use.
CACHED_SHARE, AHEAD_SHARE = 1 / 2, 1 / 3


@dataclass(frozen=True)
class Streams:
    buffers: Sequence[Tensor] = ()
    position: Size = 0  # of the task whose part of the buffers is to be fetched
    tasks: Size = 1

    def fetcher(self, scope: Scope, turns: Size) -> Callable[[], None]:
        """What to call before each of so many tiles."""
        cursors = []
        for buffer in self.buffers:
            lines = buffer.numel * buffer.dtype.itemsize // lang.CACHE_LINE
            start, stop = (
                scope.size(sizes.minimum(self.position + n, self.tasks) * lines // self.tasks) for n in (0, 1)
            )
            quota = (stop - start + scope.size(turns - 1)) // scope.size(sizes.maximum(turns, 1))
            cursors.append((scope.memory[buffer].cast(DType.uint8), lang.Variable(start), quota))

        def fetch() -> None:
            for memory, cursor, quota in cursors:
                with lang.loop(cursor.get() + quota, start=cursor.get()) as line:
                    (memory + line * lang.CACHE_LINE).prefetch(2)
                cursor.set(cursor.get() + quota)

        return fetch


def streamed_buffers(site: Site, image: Tensor, share_ahead: float) -> list[Tensor]:
    """Those that are worth it, if so great a share of each is fetched before it is used."""
    kernel, cache = site.kernel, site.scope.machine.level2_bytes
    staged, unreal = kernel.operands[image], {store.buffer for store in kernel.stores if not store.kept}
    epilogue = [expr for store in kernel.stores for expr in (store.target, store.value)]
    found = [
        *_channels_last([staged.body], staged.axes[-1], image.numel),
        *_channels_last(epilogue, kernel.axes[-1], sizes.product(site.shape)),
    ]
    chosen, room = [], AHEAD_SHARE * cache
    for buffer in dict.fromkeys(found):
        size = sizes.typical(buffer.numel) * buffer.dtype.itemsize
        if buffer not in unreal and size > CACHED_SHARE * cache and size * share_ahead <= room:
            chosen.append(buffer)
            room -= size * share_ahead
    return chosen


def _channels_last(exprs: Sequence[Expr], channel: Axis, elements: Size) -> list[Tensor]:
    """The buffers that are read along the channels, and of which no small part is."""
    reads = (term.args for term in walk(*exprs) if term.op == "read")
    return [
        buffer
        for buffer, offset in reads
        if sizes.split(offset, channel)[0] == 1 and sizes.typical(buffer.numel) <= sizes.typical(elements)
    ]
