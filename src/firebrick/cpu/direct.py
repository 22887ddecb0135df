"""Matmul and convolution as they are defined: each tile of outputs sums over every tap and channel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from firebrick import lang
from firebrick.cpu.machine import LEVEL1_BYTES, Machine
from firebrick.cpu.scope import Scope
from firebrick.cpu.site import Array, Site
from firebrick.cpu.sliding import Problem, Sliding, Task, choose_block, pack_panels
from firebrick.cpu.tile import Tile, Walk, choose_tile, heights, multiply_fitting, multiply_tile, widths
from firebrick.graph import Axis, DType, Shape, Size, sizes
from firebrick.tensor import Expr, Tensor

# Enough rows for a thread to hide the fetching of all the filters.
LEAST_SHARED_ROWS = 48

# Takes a tile's sums, as `Sliding.finish` does.
Consumer: TypeAlias = Callable[[Scope, Task, Sequence[Axis], Shape, Expr], None]


@dataclass(frozen=True, eq=False)
class Direct(Sliding):
    panels: Tensor

    @property
    def packed(self) -> tuple[Tensor, ...]:
        return (self.panels,)

    @property
    def is_planar(self) -> bool:
        few = sizes.high(self.problem.channels) <= 4
        return few and self.tile.pack == 1 and any(window.taps > 1 for window in self.problem.windows)

    @property
    def multiply(self) -> Callable[..., None]:
        return multiply_tile

    def cut(self, site: Site) -> Shape:
        """Threads that take rows of a matmul, not columns, exchange no data from one layer to the next."""
        if len(self.block) > 1 or not site.shared or self.block[0] <= LEAST_SHARED_ROWS:
            return self.block
        share = sizes.round_up(sizes.ceildiv(self.problem.outputs[0], site.threads), self.tile.rows)
        rows = sizes.select(share >= LEAST_SHARED_ROWS, sizes.minimum(share, self.block[0]), self.block[0])
        return (site.scope.name(rows, LEAST_SHARED_ROWS, self.block[0]),)

    def walk(self, band: Array, sums: Array, prefetches: int = 0) -> Walk:
        *pitches, channel = band.strides
        windows, tile = self.problem.windows, self.tile
        taps = [(window.taps, window.dilation * pitch) for window, pitch in zip(windows, pitches)]
        loops = (*taps, (self.problem.channels // tile.pack, channel * tile.pack))
        left_row = windows[-1].stride * pitches[-1]
        return Walk(loops, left_row, tile.columns * tile.pack, sums.strides[-2], prefetches)

    @property
    def widths(self) -> list[int]:
        return widths(self.tile, self.problem.columns)

    def panel(self, site: Site, scope: Scope, panels: Tensor, at: Shape) -> lang.Pointer:
        return scope.address(site.operand(panels, (*at, *[0] * (panels.rank - len(at)))))

    def begin(self, site: Site, band: Array) -> tuple[Callable[[Task], None], Callable[[Task], None]]:
        return self.passing(site, band, partial(self.finish, site))

    def passing(
        self, site: Site, band: Array, consume: Consumer
    ) -> tuple[Callable[[Task], None], Callable[[Task], None]]:
        """As `begin`, with each tile's sums going to `consume`."""
        tile, problem = self.tile, self.problem
        sums = site.local(band.buffer.dtype, (tile.rows, tile.columns))
        options = heights(tile, self.counts(-1))
        least = (*(sizes.low(self.counts(d)[0]) for d in range(len(self.block))),)
        walk = self.walk(band, sums, prefetches(tile, self.panels, least))

        def multiply(task: Task) -> None:
            tiles = (*task.counts[:-1], sizes.ceildiv(task.counts[-1], tile.rows))
            panel = self.panel(site, task.scope, self.panels, (task.group, task.panel))
            ahead = Lookahead(
                task.scope, panel, sizes.product(self.panels.shape[2:]), walk, sizes.product(tiles)
            )
            fetch = task.streams.fetcher(task.scope, sizes.product(tiles))
            with task.scope.over_all(tiles) as (scope, (*outer, across)):
                fetch()
                number = sizes.flatten((*outer, across), tiles)
                at = (*outer, across * tile.rows)
                rows = scope.part(task.counts[-1], at[-1], tile.rows)
                pixel = (start + i * w.stride for start, i, w in zip(task.origin, at, problem.windows))
                left = band[tuple(pixel)]
                addresses = scope.address(left), panel, scope.address(sums[()])
                operands = (*addresses, *ahead.share(scope, number), scope.size(rows))
                shape = rows, task.columns
                multiply_fitting(
                    site, scope, tile, walk, options, self.widths, shape, operands, self.multiply
                )
                row, column = Axis(rows), Axis(task.columns)
                place = (*outer, at[-1] + row, column)
                # Columns outermost, so that what the epilogue reads per column is loaded once.
                consume(scope, task, (column, row), place, sums[row, column])

        return lambda task: None, multiply


class Lookahead:
    """Shares out the fetching of the next panel among the tiles that pass over this one."""

    def __init__(self, scope: Scope, panel: lang.Pointer, length: Size, walk: Walk, tiles: Size) -> None:
        steps = sizes.product(count for count, _ in walk.loops)
        self._next = (panel + scope.size(length)).cast(DType.uint8)
        self._pace = scope.size(sizes.ceildiv(walk.right_step * panel.dtype.itemsize, tiles))
        self._share = self._pace * scope.size(steps)

    def share(self, scope: Scope, number: Size) -> tuple[lang.Pointer, lang.Value]:
        return self._next + self._share * scope.size(number), self._pace


def prefetches(tile: Tile, panels: Tensor, rows: Shape) -> int:
    """The lines to ask for at each step, if so many rows at least pass over each panel."""
    tiles = max(sizes.high(sizes.product(rows[:-1]) * sizes.ceildiv(rows[-1], tile.rows)), 1)
    if tile.rows <= 2 or sizes.high(panels.numel) * panels.dtype.itemsize < LEVEL1_BYTES:
        return 0
    return min(4, math.ceil(tile.vectors * tile.lanes * panels.dtype.itemsize / lang.CACHE_LINE / tiles))


def direct(machine: Machine, problem: Problem) -> Direct:
    dtype = problem.image.dtype
    tile = choose_tile(machine, dtype, problem.outputs[-1], problem.columns, problem.depth, problem.channels)
    return plain(problem, tile, direct_block(machine, problem, tile))


def plain(problem: Problem, tile: Tile, block: tuple[int, ...]) -> Direct:
    return Direct(problem.image, problem, tile, block, pack_panels(problem.filters, tile))


def direct_block(machine: Machine, problem: Problem, tile: Tile) -> tuple[int, ...]:
    """A small band stays in the first-level cache. A larger one reads the filters and its halo less often."""
    itemsize = problem.image.dtype.itemsize
    filter_bytes = sizes.typical(problem.depth * problem.columns) * itemsize
    taps = max(window.taps for window in problem.windows)
    budget = min(machine.level2_bytes // 3, max(LEVEL1_BYTES * (taps - 1) or LEVEL1_BYTES // 2, filter_bytes))
    pixel_bytes = sizes.typical(problem.image.shape[-1]) * itemsize

    def fits(block: Shape) -> bool:
        return sizes.high(sizes.product(problem.reach(block))) * pixel_bytes <= budget

    return choose_block(problem, [1] * (len(problem.windows) - 1) + [tile.rows], fits)
