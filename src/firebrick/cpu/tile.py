"""The register tile under every product: matmul, convolution, Winograd and attention."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import add
from typing import Any

from firebrick import lang
from firebrick.cpu import machine as limits
from firebrick.cpu.machine import Machine
from firebrick.cpu.scope import Scope
from firebrick.cpu.site import Site
from firebrick.graph import DType, Size, sizes
from firebrick.lang import Pointer, PointerTo, Value, Variable
from firebrick.lang.products import add_pair_products

MAX_ROWS = 14
MAX_VECTORS = 8
# Inner loops are unrolled up to so many multiply-adds, and vectors of a panel. A body that strides further
# through the panel streams it more slowly from the second-level cache.
UNROLLED_FMAS, UNROLLED_VECTORS = 32, 8
# A paired tile takes so many steps at a time: two in one multiplication (see `paired.py`), and one more.
PAIRED_STEPS = 3
# The share of its time that it loses, as all four units have to be kept busy.
PAIRED_SLACK = 1.07


@dataclass(frozen=True)
class Tile:
    """`rows` by `vectors` of sums. Each column takes `pack` adjacent lanes, one per step of the depth."""

    rows: int
    vectors: int
    lanes: int
    pack: int = 1
    paired: bool = False

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes // self.pack

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}{'_paired' * self.paired}"


@dataclass(frozen=True)
class Walk:
    """Where a tile's operands lie, in elements. The right one is read in the order of the loops."""

    loops: tuple[tuple[Size, Size], ...]  # the depth: each loop's count and step through the left operand
    left_row: Size
    right_step: Size
    sums_row: Size
    prefetches: int = 0  # cache lines to ask for at each step


def multiply_add(a: Value, b: Value, total: Value) -> Value:
    """An int32 holds two 16-bit elements."""
    return (lang.fma if a.dtype.is_float else add_pair_products)(a, b, total)


def _sum(a: Value, b: Value) -> Value:
    return a + b if a.dtype.is_float else (a.bitcast(DType.int16) + b.bitcast(DType.int16)).bitcast(a.dtype)


def accumulate(
    known: lang.Sizes,
    tile: Tile,
    walk: Walk,
    left: Pointer,
    right: Pointer,
    ahead: Pointer | None,
    pace: Value | int,
) -> list[list[Value]]:
    """A tile of the product, kept in registers for the whole depth. Meanwhile, fetch `pace` bytes a step."""
    zero = lang.const(0, right.dtype, tile.lanes)
    # A small tile keeps several sets of sums, or each step would wait for the one before.
    sets = max(1, min(limits.FMA_LATENCY, limits.INDEPENDENT_SUMS // (tile.rows * tile.vectors)))
    totals = [[[Variable(zero) for _ in range(tile.vectors)] for _ in range(tile.rows)] for _ in range(sets)]
    left_rows = [known.size(walk.left_row * r) for r in range(tile.rows)]
    right_step = known.size(walk.right_step)
    right_at, ahead_at = Variable(0), Variable(0)

    def next_columns() -> list[Value]:
        panel_row = right + right_at.get()
        for line in range(walk.prefetches):
            assert ahead
            (ahead + ahead_at.get() + line * lang.CACHE_LINE).prefetch(2)
        right_at.set(right_at.get() + right_step)
        ahead_at.set(ahead_at.get() + pace)
        return [(panel_row + v * tile.lanes).load(tile.lanes) for v in range(tile.vectors)]

    def spread(scalars: Pointer) -> Value:
        return lang.repeated(scalars.load(tile.pack), tile.lanes)

    def step(at: Pointer, copy: int) -> None:
        columns = next_columns()
        for left_row, row in zip(left_rows, totals[copy % sets]):
            a = spread(at + left_row)
            for total, b in zip(row, columns):
                total.set(multiply_add(a, b, total.get()))

    def paired_steps(at: Pointer, copy: int) -> None:
        firsts, seconds = next_columns(), next_columns()
        for left_row, row in zip(left_rows, totals[copy % sets]):
            a0, a1 = spread(at + left_row), spread(at + left_row + 1)
            for total, b0, b1 in zip(row, firsts, seconds):
                total.set(multiply_add(_sum(a0, b1), _sum(a1, b0), total.get()))
        step(at + 2, copy)

    if tile.paired:
        ((depth, _),) = walk.loops
        _write_loops(known, [(depth // PAIRED_STEPS, PAIRED_STEPS)], sets, left, paired_steps)
    else:
        copies = max(sets, min(UNROLLED_VECTORS, UNROLLED_FMAS // tile.rows) // tile.vectors)
        _write_loops(known, _joined(walk.loops), copies, left, step)
    return [
        [functools.reduce(add, (each[r][v].get() for each in totals)) for v in range(tile.vectors)]
        for r in range(tile.rows)
    ]


def multiply_tile(
    known: lang.Sizes,
    tile: Tile,
    walk: Walk,
    left: Pointer,
    right: Pointer,
    sums: Pointer,
    ahead: Pointer | None = None,
    pace: Value | int = 0,
    _rows: Value | None = None,
) -> None:
    totals = accumulate(known, tile, walk, left, right, ahead, pace)
    width, sums_row = tile.vectors * tile.lanes, known.size(walk.sums_row)
    # Packed lanes are added up in a loop of their own. Done in registers, that makes LLVM spill.
    raw, raw_row = (sums, sums_row) if tile.pack == 1 else (lang.stack(sums.dtype, tile.rows * width), width)
    for r, sums_of_row in enumerate(totals):
        for v, total in enumerate(sums_of_row):
            (raw + raw_row * r + v * tile.lanes).store(total)
    if tile.pack > 1:
        with lang.loop(tile.rows) as row:
            for v in range(tile.vectors):
                total = (raw + row * width + v * tile.lanes).load(tile.lanes)
                while total.lanes * tile.pack > tile.lanes:
                    even, odd = (lang.shuffle(total, total, range(first, total.lanes, 2)) for first in (0, 1))
                    total = even + odd
                (sums + row * sums_row + v * total.lanes).store(total)


def _joined(loops: Sequence[tuple[Size, Size]]) -> list[tuple[Size, Size]]:
    """The same steps in as few loops as can be."""
    joined: list[tuple[Size, Size]] = [(1, 0)]
    for count, stride in loops:
        if joined[-1][0] == 1 or joined[-1][1] == count * stride:
            joined[-1] = (joined[-1][0] * count, stride)
        elif count != 1:
            joined.append((count, stride))
    return joined


def _write_loops(
    known: lang.Sizes,
    loops: list[tuple[Size, Size]],
    copies: int,
    at: Pointer,
    step: Callable[[Pointer, int], None],
) -> None:
    (count, stride), *inner = loops
    total, pitch = known.size(count), known.size(stride)
    if inner:
        with lang.loop(total) as i:
            _write_loops(known.child(), inner, copies, at + i * pitch, step)
        return
    copies = count if isinstance(count, int) and 0 < count < 2 * copies + 2 else copies
    whole = known.size(count // copies * copies)
    with lang.loop(whole, step=copies) as i:
        for copy in range(copies):
            step(at + (i + copy) * pitch, copy)
    if count % copies != 0:
        with lang.loop(total, start=whole) as i:
            step(at + i * pitch, 0)


def multiply_fitting(
    site: Site,
    scope: Scope,
    tile: Tile,
    walk: Walk,
    heights: Sequence[int],
    widths: Sequence[int],
    shape: tuple[Size, Size],
    operands: Sequence[Pointer | Value],
    multiply: Callable[..., None] = multiply_tile,
) -> None:
    """Multiply with the least of these heights and widths, given in falling order, that covers the shape.

    Each is a function of its own: it gets every register, and layers of one shape share it.
    """
    parts = (*(size for loop in walk.loops for size in loop), walk.left_row, walk.right_step, walk.sums_row)
    symbols = sorted(frozenset().union(*map(sizes.symbols, parts)), key=lambda symbol: symbol.serial)
    arguments = [*map(scope.size, symbols), *operands]
    types = [PointerTo(x.dtype) if isinstance(x, Pointer) else x.dtype for x in arguments]

    def body(fitted: Tile, *given: Any) -> None:
        multiply(lang.Sizes(dict(zip(symbols, given))), fitted, walk, *given[len(symbols) :])

    rows, vectors = shape[0], sizes.ceildiv(shape[1] * tile.pack, tile.lanes)
    for height, shorter in zip(heights, [*heights[1:], 0]):
        for width, narrower in zip(widths, [*widths[1:], 0]):
            fits = (shorter < rows) * (rows <= height) * (narrower < vectors) * (vectors <= width)
            if fits != 0:
                fitted = replace(tile, rows=height, vectors=width)
                with scope.given(fits):
                    key = multiply, fitted, walk, *types
                    site.function(key, f"tile_{fitted}", types, functools.partial(body, fitted))(*arguments)


def heights(tile: Tile, counts: Sequence[Size], dynamic: Sequence[int] = (1, 2, 4, 8, 12)) -> list[int]:
    """The heights to write, tallest first, for runs of so many rows. A short run takes the next height up."""
    if all(isinstance(count, int) for count in counts):
        needed = {n for c in map(sizes.high, counts) for n in (min(c, tile.rows), c % tile.rows) if n}
    else:
        needed = {tile.rows, *(height for height in dynamic if height < tile.rows)}
    return sorted(needed or {1}, reverse=True)


def widths(tile: Tile, columns: Size) -> list[int]:
    """The counts of vectors to write, widest first, for so many columns cut into panels."""
    last = sizes.ceildiv(columns % tile.columns * tile.pack, tile.lanes)
    return [tile.vectors, last] if isinstance(last, int) and 0 < last < tile.vectors else [tile.vectors]


def fitting_tiles(
    machine: Machine, dtype: DType, rows: int, columns: int, packable: Size, paired: bool = False
) -> list[Tile]:
    """The tiles that fit in the registers and are no larger than the product."""
    lanes = machine.lanes(dtype)
    # One register holds the broadcast element. Where the product may be a step of its own, it needs another.
    spare = 1 if dtype.is_float and machine.vector_bytes > 16 else 2

    def operands(height: int, vectors: int) -> int:
        """A pair needs two rows of the panel, two elements and two sums."""
        return 2 * vectors + 4 if paired else (vectors if height > 1 else 0) + spare

    return [
        Tile(height, vectors, lanes, pack, paired)
        for pack in (1, 2, 4, 8, 16)
        if packable % pack == 0 and pack <= max(1, lanes // 8, lanes // columns)
        for vectors in range(min(MAX_VECTORS, -(-columns * pack // lanes)), 0, -1)
        # With one vector, LLVM accumulates into each broadcast's register, and so needs twice as many.
        for height in range(min(MAX_ROWS, machine.registers // 2, rows), 0, -1)
        if height * vectors + operands(height, vectors) <= machine.registers
    ]


@functools.lru_cache(maxsize=1024)
def choose_tile(
    machine: Machine,
    dtype: DType,
    rows: Size,
    columns: Size,
    depth: Size,
    packable: Size = 1,
    paired: bool = False,
) -> Tile:
    """The tile with the fewest cycles. `packable` is the run of adjacent elements along the left's depth."""
    candidates = fitting_tiles(
        machine, dtype, max(sizes.high(rows), 1), max(sizes.high(columns), 1), packable, paired
    )
    # The best is among the tallest of some width: less than half of that height never wins.
    tallest = {(tile.vectors, tile.pack): tile.rows for tile in reversed(candidates)}
    candidates = [tile for tile in candidates if 2 * tile.rows >= tallest[tile.vectors, tile.pack]]
    samples = {max(sizes.typical(rows), 1), max(min(sizes.high(rows), 8 * MAX_ROWS), 1)}
    shape = max(sizes.typical(columns), 1), max(sizes.typical(depth), 1)
    return min(candidates, key=lambda tile: sum(cycles(machine, tile, n, *shape) / n for n in samples))


def cycles(machine: Machine, tile: Tile, rows: int, columns: int, depth: int) -> float:
    """The cost of a product in tiles of this shape."""
    steps = depth / tile.pack
    panel_bytes = steps * tile.vectors * machine.vector_bytes
    bandwidth = limits.LEVEL2_BYTES_PER_CYCLE
    if panel_bytes > machine.level2_bytes / 3 and rows > tile.rows:
        bandwidth = limits.MEMORY_BYTES_PER_CYCLE

    def one(height: int, vectors: int) -> float:
        fmas = max(height * vectors, limits.INDEPENDENT_SUMS / limits.FMA_LATENCY) / limits.FMAS_PER_CYCLE
        fmas *= PAIRED_SLACK * 2 / PAIRED_STEPS if tile.paired else 1
        loads = (height + vectors) / limits.LOADS_PER_CYCLE
        stream = vectors * machine.vector_bytes / bandwidth
        # The lesser limits are never hidden entirely, and a call costs some cycles of its own.
        return (
            steps * (max(fmas, loads, stream) + 0.1 * (loads + stream))
            + 20
            + height * vectors * (2 * tile.pack - 1)
        )

    whole_rows, rest_rows = divmod(rows, tile.rows)
    whole_vectors, rest_vectors = divmod(math.ceil(columns * tile.pack / tile.lanes), tile.vectors)
    total = 0.0
    for m, height in (whole_rows, tile.rows), (1, rest_rows):
        for n, vectors in (whole_vectors, tile.vectors), (1, rest_vectors):
            if height and vectors:
                total += m * n * one(height, vectors)
    return total
