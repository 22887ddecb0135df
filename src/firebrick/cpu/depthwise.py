"""Convolution in groups that are narrower than a vector, with a column to each lane.

With one channel to a group, lanes never mix. With more, the sums go round their group, a lane at each turn,
and so meet every channel of it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from firebrick import lang
from firebrick.cpu.direct import Direct
from firebrick.cpu.machine import Machine
from firebrick.cpu.sliding import Problem, choose_block, pack_panels
from firebrick.cpu.tile import MAX_ROWS, Tile, Walk
from firebrick.graph import Shape, sizes
from firebrick.lang import Pointer, Value, Variable

# A narrow panel lets a band of many pixels, and so with little halo, stay in the cache.
MAX_VECTORS = 4
BAND_BYTES = 128 * 1024


@dataclass(frozen=True, eq=False)
class Depthwise(Direct):
    """Its problem has an image with a channel for each column, and filters with one for each turn."""

    @property
    def is_planar(self) -> bool:
        return False

    @property
    def multiply(self) -> Callable[..., None]:
        return _multiply_lanes

    @property
    def stages_panels(self) -> bool:
        return True


def _multiply_lanes(
    known: lang.Sizes,
    tile: Tile,
    walk: Walk,
    image: Pointer,
    filters: Pointer,
    sums: Pointer,
    *_hints: object,
) -> None:
    """A row of outputs, one vector at a time. Each input is loaded once for a whole row of taps."""
    *outer, (taps, tap_step), (turns, _) = [(sizes.high(n), sizes.high(step)) for n, step in walk.loops]
    pixel_step, filter_step = sizes.high(walk.left_row), sizes.high(walk.right_step)
    onward = [lane - lane % turns + (lane + 1) % turns for lane in range(tile.lanes)]
    with lang.loop(tile.vectors * tile.lanes, step=tile.lanes) as channel:
        totals = [Variable(lang.const(0, sums.dtype, tile.lanes)) for _ in range(tile.rows)]
        with ExitStack() as loops:
            turn = loops.enter_context(lang.loop(turns))
            for total in totals if turns > 1 else ():
                total.set(lang.shuffle(total.get(), total.get(), onward))
            pixels, row = image + channel, lang.integer(0)
            for count, step in outer:
                i = loops.enter_context(lang.loop(count))
                pixels, row = pixels + i * step, row * count + i

            @functools.cache
            def pixel(offset: int) -> Value:
                return (pixels + offset).load(tile.lanes)

            for tap in range(taps):
                weight = (filters + channel + ((row * taps + tap) * turns + turn) * filter_step).load(
                    tile.lanes
                )
                for r, total in enumerate(totals):
                    total.set(lang.fma(pixel(r * pixel_step + tap * tap_step), weight, total.get()))
        for r, total in enumerate(totals):
            (sums + channel + r * sizes.high(walk.sums_row)).store(total.get())


def depthwise(machine: Machine, problem: Problem) -> Depthwise:
    lanes = machine.lanes(problem.image.dtype)
    rows = depthwise_rows(machine, problem)
    tile = Tile(rows, _even_piece(-(-sizes.high(problem.columns) // lanes), MAX_VECTORS), lanes)
    pixel_bytes = tile.columns * problem.image.dtype.itemsize

    def fits(block: Shape) -> bool:
        return sizes.high(sizes.product(problem.reach(block))) * pixel_bytes <= BAND_BYTES

    block = choose_block(problem, [1] * (len(problem.windows) - 1) + [rows], fits)
    return Depthwise(problem.image, problem, tile, block, pack_panels(problem.filters, tile))


def depthwise_rows(machine: Machine, problem: Problem) -> int:
    """Besides its sums, a row keeps about as many inputs in registers."""
    return _even_piece(max(sizes.typical(problem.outputs[-1]), 1), min(machine.registers // 2 - 2, MAX_ROWS))


def _even_piece(total: int, most: int) -> int:
    return -(-total // -(-total // most))
