"""The outer loops of every convolution, and of matmul, which is a convolution with one tap.

The result is cut into blocks. A block's input is staged in a band of local memory, with its padding and any
map that feeds it, so the inner loops see fixed strides and no borders. Each panel of the filters then passes
over the band.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from firebrick import lang
from firebrick.cpu.scope import Scope
from firebrick.cpu.site import Array, CpuRoutine, Site, fill
from firebrick.cpu.streams import Streams, streamed_buffers
from firebrick.cpu.tile import MAX_ROWS, Tile
from firebrick.graph import Axis, Shape, Size, sizes
from firebrick.tensor import Expr, Tensor, choose, compute

# Pixels this many bytes apart fall in the same few sets of the first-level cache.
CONFLICTING_BYTES = 1024


@dataclass(frozen=True)
class Window:
    """How a filter slides along one dimension."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0

    def reach(self, outputs: Size) -> Size:
        """The inputs that so many outputs span."""
        return (outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1


@dataclass(frozen=True)
class Problem:
    """`image[*space, group, channel]` with `filters[group, *taps, channel, column]`.

    The result is `[*outputs, group, column]`. The batch is one more dimension of space, with one tap.
    """

    image: Tensor
    filters: Tensor
    windows: tuple[Window, ...]
    outputs: Shape

    @property
    def groups(self) -> Size:
        return self.filters.shape[0]

    @property
    def channels(self) -> Size:
        return self.filters.shape[-2]

    @property
    def columns(self) -> Size:
        return self.filters.shape[-1]

    @property
    def depth(self) -> Size:
        return sizes.product(self.filters.shape[1:-1])

    def reach(self, outputs: Shape) -> Shape:
        return tuple(window.reach(n) for window, n in zip(self.windows, outputs))

    def zero_outside(self, index: Shape, element: Expr, beyond_windows: bool = False) -> Expr:
        """The element at a pixel of some window, or else 0 if that is padding."""
        for i, window, outputs, inputs in reversed(
            list(zip(index, self.windows, self.outputs, self.image.shape))
        ):
            inside = window.padding == 0 and sizes.holds(window.reach(outputs) <= inputs)
            if not inside or (beyond_windows and window.taps > 1):
                element = choose(i >= 0, choose(i < inputs, element, 0), 0)
        return element


@dataclass(frozen=True)
class Task:
    """One panel of one block, whose band has been staged."""

    scope: Scope
    corner: Shape  # of the block, in the result
    counts: Shape  # its outputs in each dimension
    group: Size
    panel: Size
    columns: Size  # of this panel
    origin: Shape  # of its inputs, in the band
    streams: Streams


@dataclass(frozen=True, eq=False)
class Sliding(CpuRoutine):
    image: Tensor
    problem: Problem
    tile: Tile
    block: tuple[int, ...]

    @abstractmethod
    def begin(self, site: Site, band: Array) -> tuple[Callable[[Task], None], Callable[[Task], None]]:
        """Take local memory. Return what to do once a band is staged, and what to do for each panel."""

    @property
    def result(self) -> Tensor:
        problem = self.problem
        return Tensor((*problem.outputs, problem.groups, problem.columns), problem.image.dtype, self)

    def cut(self, site: Site) -> Shape:
        """The block of this call: at most `block`, and cut on the same tiles, so that no sum changes."""
        return self.block

    def staged(self, outputs: Shape) -> Shape:
        """The extents of the band that so many outputs need."""
        return self.problem.reach(outputs)

    def flops(self, shape: Shape) -> Size:
        return 2 * sizes.product(shape) * self.problem.depth

    def __str__(self) -> str:
        taps = "x".join(str(window.taps) for window in self.problem.windows if window.taps > 1)
        return f"{super().__str__()} {taps and taps + ' '}from {self.image.shape[-1]}, tile {self.tile}"

    def counts(self, dimension: int) -> tuple[Size, Size]:
        """The outputs of a whole block and of the last one."""
        extent, block = self.problem.outputs[dimension], self.block[dimension]
        return sizes.minimum(extent, block), (extent - 1) % block + 1

    def write(self, site: Site) -> None:
        problem, width, cut = self.problem, self.tile.columns, self.cut(site)
        blocks = [sizes.ceildiv(extent, block) for extent, block in zip(problem.outputs, cut)]
        band = self._band(site)
        after_staging, multiply = self.begin(site, band)
        last_staged = lang.Variable(-1)
        panels = sizes.ceildiv(problem.columns, width)
        tasks = (*blocks, problem.groups, panels)
        # Blocks that lie side by side share their rows of memory, so fetching runs ahead by all of those.
        side_by_side = min(len(blocks), 2)  # the dimensions after the batch and the rows
        lead = sizes.product(tasks[side_by_side:])
        streamed = streamed_buffers(site, self.image, sizes.product(tasks[:side_by_side]))
        with site.tasks(tasks) as (scope, (*position, group, panel)):
            streams = Streams(
                streamed, sizes.flatten((*position, group, panel), tasks) + lead, sizes.product(tasks)
            )
            corner = tuple(i * block for i, block in zip(position, cut))
            counts = tuple(map(scope.part, problem.outputs, corner, cut))
            columns = scope.part(problem.columns, panel * width, width)
            wanted = scope.size(sizes.flatten((*position, group, panel * self.stages_panels), tasks))
            task = Task(scope, corner, counts, group, panel, columns, (0,) * len(corner), streams)
            with lang.when(last_staged.get().ne(wanted)):
                last_staged.set(wanted)
                staging = replace(task, scope=scope.child())
                self._stage(site, staging, band)
                after_staging(staging)
            multiply(task)

    def _band(self, site: Site) -> Array:
        channels, dtype = self.tile.columns if self.stages_panels else self.image.shape[-1], self.image.dtype
        space = self.staged(self.block)
        if self.is_planar:
            return site.local(dtype, (*space, channels), (len(space), *range(len(space))))
        band = site.local(dtype, (*space, self.pitch(channels)))
        # The last vector of a pixel, and the last tile of a row, may run on into this margin.
        site.local(dtype, (MAX_ROWS * (band.strides[-2] + self.tile.lanes),))
        return band

    def pitch(self, channels: Size) -> Size:
        """The elements from one pixel of a band to the next."""
        lanes = self.tile.lanes
        pitch = sizes.round_up(channels, lanes) if sizes.high(channels) > lanes else channels
        return pitch + lanes if pitch * self.image.dtype.itemsize % CONFLICTING_BYTES == 0 else pitch

    @property
    def is_planar(self) -> bool:
        """Whether the band holds each channel apart, as suits an image with too few to fill a vector."""
        return False

    @property
    def stages_panels(self) -> bool:
        """Whether a band holds only the channels that have the numbers of one panel's columns."""
        return False

    def _stage(self, site: Site, task: Task, band: Array) -> None:
        first = task.panel * self.tile.columns * self.stages_panels
        channels = task.columns if self.stages_panels else self.image.shape[-1]

        def element(at: Shape) -> Expr:
            index = self.in_image(task, at)
            return self.zero_outside(index, site.operand(self.image, (*index, task.group, first + at[-1])))

        fill(task.scope, band, (*self.staged(task.counts), channels), element)

    def in_image(self, task: Task, at: Shape) -> Shape:
        """Where a pixel of the band lies in the image."""
        return tuple(
            start * w.stride - w.padding + i for start, w, i in zip(task.corner, self.problem.windows, at)
        )

    def zero_outside(self, index: Shape, element: Expr) -> Expr:
        return self.problem.zero_outside(index, element, self.overhangs)

    @property
    def overhangs(self) -> bool:
        """Whether a band may hold more than its outputs' windows."""
        return False

    def finish(
        self, site: Site, scope: Scope, task: Task, axes: Sequence[Axis], at: Shape, value: Expr
    ) -> None:
        """Run the epilogue over these axes. `at` is a place in the block, and then a column of the panel."""
        outputs = (start + i for start, i in zip(task.corner, at))
        site.finish(scope, axes, (*outputs, task.group, task.panel * self.tile.columns + at[-1]), value)


def pack_panels(filters: Tensor, tile: Tile) -> Tensor:
    """`[group, *outer, channel, column]` in the order that tiles read it, with zeros past the last column."""
    groups, *outer, channels, columns = filters.shape

    def element(at: Shape) -> Expr:
        group, panel, *taps, step, offset, within = at
        column = panel * tile.columns + offset
        return choose(column < columns, filters[(group, *taps, step * tile.pack + within, column)], 0)

    panels = sizes.ceildiv(columns, tile.columns)
    return compute((groups, panels, *outer, channels // tile.pack, tile.columns, tile.pack), element)


def choose_block(
    problem: Problem, multiples: Sequence[int], fits: Callable[[Shape], bool]
) -> tuple[int, ...]:
    """The largest block that fits, grown from the innermost dimension, and evened out over static extents."""
    block = list(multiples)
    outermost = next((d for d, extent in enumerate(problem.outputs) if extent != 1), 0)
    for d in reversed(range(len(block))):
        extent, unit = problem.outputs[d], multiples[d]
        units = -(-max(sizes.high(extent) if d == outermost else sizes.typical(extent), 1) // unit)
        least, most = 1, units
        while least < most:
            middle = (least + most + 1) // 2
            least, most = (
                (middle, most) if fits((*block[:d], middle * unit, *block[d + 1 :])) else (least, middle - 1)
            )
        block[d] = unit * (-(-units // -(-units // least)) if isinstance(extent, int) else least)
    return tuple(block)
