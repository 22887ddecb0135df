"""Chooses a dense convolution's method, and Winograd's tiles, by operations and bytes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from firebrick.cpu import machine as limits
from firebrick.cpu.direct import Direct, direct
from firebrick.cpu.machine import Machine, overlapped
from firebrick.cpu.matmul import LEAST_SCALED_DEPTH, scaled_cycles
from firebrick.cpu.sliding import Problem, choose_block
from firebrick.cpu.tile import Tile, choose_tile, cycles
from firebrick.cpu.toom_cook import algorithms
from firebrick.cpu.unfolded import unfolded, unfolded_cycles
from firebrick.cpu.winograd import Tiling, winograd
from firebrick.graph import DType, Shape, sizes
from firebrick.tensor import Tensor
from firebrick.tensor.forms import Given, Map

# In each dimension, by the count of dimensions. More would not fit the transforms in the registers.
MOST_POINTS = {1: 11, 2: 8}
# A sum's rounding error grows as the root of its length, times the algorithms' noise. This bound is the error
# of a direct 3x3 convolution over about a thousand channels.
MOST_NOISE = 100
# With fewer channels, a pixel's largest says too little about whether a band is safe.
LEAST_CHANNELS = 8
# Cycles for each vector that a transform writes, per dimension, and for each that is staged or checked.
TRANSFORM_CYCLES = 1.5
STAGING_CYCLES = 2
# Measured: what else a row costs in pairs here, where few tiles pass over each panel.
PAIRED_ROW_CYCLES = 100
# The share of a block's time that is charged for threads finishing apart, which favours smaller blocks.
IDLE_BLOCKS = 0.5
# Only so many tilings, the most promising, are costed in full.
SHORTLIST = 6


def fastest(machine: Machine, problem: Problem) -> Tensor:
    plain = direct(machine, problem)
    outputs = [max(sizes.typical(extent), 1) for extent in problem.outputs]
    columns = sizes.high(problem.columns)
    by_rows, by_windows = _direct_cycles(machine, plain, outputs), unfolded_cycles(machine, problem)
    least, best = min(by_rows, by_windows), None

    def floor(tiling: Tiling) -> float:
        """The cycles of the multiplications alone, or of fetching the filters if that takes longer."""
        weights = tiling.points * tiling.sections * sizes.high(problem.channels) * columns
        products = weights * sizes.high(sizes.product(tiling.tiles(tuple(outputs))))
        rate = machine.lanes(DType.float32) * limits.FMAS_PER_CYCLE
        return overlapped(products / rate, 4 * weights / limits.MEMORY_BYTES_PER_CYCLE)

    for tiling in sorted(_tilings(problem), key=floor)[:SHORTLIST]:
        for block in _blocks(machine, tiling):
            rows = sizes.product(tiling.tiles(block))
            depth = tiling.sections * problem.channels
            tiles = [choose_tile(machine, DType.float32, rows, columns, depth, problem.channels)]
            if machine.adders and tiling.sections == 1 and sizes.high(depth) >= LEAST_SCALED_DEPTH:
                tiles.append(choose_tile(machine, DType.float32, rows, columns, depth, paired=True))
            for tile in tiles:
                cost = _cycles(machine, tiling, tile, block, outputs)
                if cost < least:
                    least, best = cost, (tiling, tile, block)
    if best:
        return winograd(*best).result
    return unfolded(machine, problem) if by_windows < by_rows else plain.result


def _direct_cycles(machine: Machine, plain: Direct, outputs: list[int]) -> float:
    problem, first = plain.problem, tuple(map(min, outputs, plain.block))
    columns, depth = sizes.high(problem.columns), sizes.high(problem.depth)
    blocks = math.prod(outputs) / math.prod(first)
    arithmetic = math.prod(outputs[:-1]) * cycles(machine, plain.tile, outputs[-1], columns, depth)
    filter_bytes = problem.image.dtype.itemsize * columns * depth
    fetching = filter_bytes / limits.MEMORY_BYTES_PER_CYCLE
    if filter_bytes > machine.level2_bytes / 2:
        fetching += (blocks - 1) * filter_bytes / limits.LEVEL3_BYTES_PER_CYCLE
    staged = sizes.high(sizes.product(problem.reach(first)) * problem.channels) / plain.tile.lanes
    return overlapped(arithmetic, fetching) + blocks * staged * STAGING_CYCLES


def _is_raw(image: Tensor) -> bool:
    """A model's own input may have channels in any units, which hide one another's outliers."""
    if isinstance(image.form, Map) and image.form.body.op in ("read", "choose", "cast"):
        return any(map(_is_raw, image.form.operands))
    return isinstance(image.form, Given)


def _tilings(problem: Problem) -> Iterator[Tiling]:
    windows = problem.windows
    rank = sum(window.taps > 1 for window in windows)
    if (
        rank not in MOST_POINTS
        or problem.image.dtype is not DType.float32
        or not problem.filters.is_constant
        or sizes.high(problem.channels) < LEAST_CHANNELS
        or any(window.stride > 1 and window.dilation > 1 for window in windows)
        or _is_raw(problem.image)
    ):
        return
    options = [
        algorithms(w.taps, w.stride, MOST_POINTS[rank], rank == 1 and w is windows[-1]) for w in windows
    ]
    for choice in itertools.product(*options):
        if (
            math.prod(algorithm.noise for algorithm in choice) * math.sqrt(sizes.high(problem.channels))
            <= MOST_NOISE
        ):
            yield Tiling(problem, choice)


def _working_bytes(tiling: Tiling, block: Shape, columns: int) -> int:
    tiles = tiling.points * sizes.product(tiling.transformed_tiles(block))
    return 4 * sizes.high(
        (tiles + sizes.product(tiling.staged(block))) * tiling.problem.channels + tiles * columns
    )


def _blocks(machine: Machine, tiling: Tiling) -> set[tuple[int, ...]]:
    columns = min(sizes.high(tiling.problem.columns), 2 * machine.lanes(DType.float32))

    def fits(block: Shape, budget: int) -> bool:
        # Sections read on into the next tiles, which therefore have to be of the same row.
        one_row = tiling.sections == 1 or all(extent == 1 for extent in block[:-1])
        return one_row and _working_bytes(tiling, block, columns) <= budget

    budgets = [
        limits.LEVEL1_BYTES,
        2 * limits.LEVEL1_BYTES,
        *(machine.level2_bytes * n // 8 for n in (1, 2, 4, 6, 12)),
    ]
    return {
        choose_block(tiling.problem, tiling.periods, lambda block: fits(block, budget)) for budget in budgets
    }


def _cycles(
    machine: Machine, tiling: Tiling, tile: Tile, block: tuple[int, ...], outputs: list[int]
) -> float:
    problem = tiling.problem
    channels, columns = sizes.high(problem.channels), sizes.high(problem.columns)
    vectors_in, vectors_out = math.ceil(channels / tile.lanes), math.ceil(columns / tile.lanes)
    filter_bytes = 4 * tiling.points * tiling.sections * channels * columns
    working = _working_bytes(tiling, block, tile.columns)
    rank = sum(algorithm.points > 1 for algorithm in tiling.algorithms)
    # Cycles to move a vector to the level of cache that the block fits in, or back.
    moving = machine.vector_bytes * (
        0
        if working <= limits.LEVEL1_BYTES * 1.5
        else 1 / limits.LEVEL2_BYTES_PER_CYCLE
        if working <= machine.level2_bytes * 3 / 4
        else 1 / limits.LEVEL3_BYTES_PER_CYCLE
    )
    cached = filter_bytes + working <= machine.level2_bytes * 3 / 4
    fetching = 0 if cached else filter_bytes / limits.LEVEL3_BYTES_PER_CYCLE

    def of_block(shape: Shape, fetching: float) -> float:
        tiles = sizes.high(sizes.product(tiling.tiles(shape)))
        transformed = sizes.high(sizes.product(tiling.transformed_tiles(shape)))
        arithmetic = tiling.points * cycles(machine, tile, tiles, columns, tiling.sections * channels)
        if tile.paired:
            arithmetic = tiling.points * scaled_cycles(machine, tile, tiles, columns, channels, channels)
            arithmetic += tiling.points * tiles * PAIRED_ROW_CYCLES
        vectors = tiling.points * (transformed * vectors_in + tiles * vectors_out)
        staged = sizes.high(sizes.product(tiling.staged(shape))) * vectors_in
        transforms = vectors * (rank * TRANSFORM_CYCLES + moving) + staged * STAGING_CYCLES
        return overlapped(arithmetic, fetching) + transforms

    # The first block finds the filters in memory, since other layers have passed through the cache.
    first = tuple(map(min, outputs, block))
    total = of_block(first, filter_bytes / limits.MEMORY_BYTES_PER_CYCLE) - of_block(first, fetching)
    total += IDLE_BLOCKS * of_block(first, 0)
    for edges in itertools.product(*([(n // b, b), (n % b > 0, n % b)] for n, b in zip(outputs, block))):
        if blocks := math.prod(count for count, _ in edges):
            total += blocks * of_block(tuple(extent for _, extent in edges), fetching)
    return total
