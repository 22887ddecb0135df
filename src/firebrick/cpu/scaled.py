"""Matmul whose rows and columns are each brought to a common scale, which the tile takes out again.

A row is rewritten once it is staged, and a column of the weights before it is packed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import or_

from firebrick import lang
from firebrick.cpu.direct import Consumer, Direct
from firebrick.cpu.nest import write_stores
from firebrick.cpu.rows import Row, Tail, steps_of
from firebrick.cpu.sequential import Sequential, result_of
from firebrick.cpu.site import Array, Site
from firebrick.cpu.sliding import Task, pack_panels
from firebrick.cpu.tile import Tile, Walk, accumulate
from firebrick.graph import Axis, DType, Size, sizes
from firebrick.lang import Pointer, PointerTo, Value, Variable
from firebrick.plan import Store
from firebrick.tensor import Tensor, compute


@dataclass(frozen=True, eq=False)
class Scaled(Direct):
    """Its problem has one tap, and as many channels as a row has once it is rewritten."""

    rewrite: Callable[..., None]  # takes a `Row`, and the address of each of `packed` but the panels

    @property
    def steps(self) -> int:
        return steps_of(sizes.high(self.problem.channels), self.tile)

    def pitch(self, channels: Size) -> Size:
        return super().pitch(sizes.maximum(channels, self.steps + len(Tail)))

    def walk(self, band: Array, sums: Array, prefetches: int = 0) -> Walk:
        return replace(super().walk(band, sums, prefetches), loops=((self.steps, 1),))

    @property
    def multiply(self) -> Callable[..., None]:
        return multiply_scaled

    def passing(
        self, site: Site, band: Array, consume: Consumer
    ) -> tuple[Callable[[Task], None], Callable[[Task], None]]:
        rewrite = rewriter(site, self.rewrite, self.problem.channels, self.tile, len(self.packed) - 1)

        def rewrite_rows(task: Task) -> None:
            constants = [self.panel(site, task.scope, x, (task.group,)) for x in self.packed[1:]]
            with task.scope.over_all(task.counts) as (scope, at):
                rewrite(scope.address(band[[start + i for start, i in zip(task.origin, at)]]), *constants)

        return rewrite_rows, super().passing(site, band, consume)[1]


def rewriter(
    site: Site, rewrite: Callable[..., None], depth: Size, tile: Tile, constants: int
) -> lang.Callee:
    def body(address: Pointer, *others: Pointer) -> None:
        rewrite(Row(address, sizes.high(depth), tile), *others)

    return site.function(
        (rewrite, depth, tile.lanes, tile.paired), "row", [PointerTo(DType.float32)] * (1 + constants), body
    )


@dataclass(frozen=True, eq=False)
class Rewriting(Sequential):
    """The rows of `source`, each rewritten to `depth` elements and a tail."""

    source: Tensor
    depth: Size
    tile: Tile
    rewrite: Callable[[Row], None]

    def write(self, site: Site) -> None:
        result, rewrite = result_of(site), rewriter(site, self.rewrite, self.depth, self.tile, 0)
        with site.tasks(site.shape[:-1]) as (scope, row):
            k = Axis(self.source.shape[-1])
            write_stores(scope, (k,), [Store(result[(*row, k)], site.operand(self.source, (*row, k)))])
            rewrite(scope.address(result[row]))


def scaled_panels(
    filters: Tensor, depth: Size, dtype: DType, tile: Tile, rewrite: Callable[[Row], None]
) -> Tensor:
    """The filters of one tap, with each column rewritten to `depth` elements of this type and a tail."""
    groups, *taps, channels, columns = filters.shape
    words, whole = steps_of(sizes.high(depth), tile) + len(Tail), sizes.round_up(columns, tile.columns)
    # The last panel is filled up with copies, since a column of zeros would make it plain.
    source = compute(
        (groups, whole, channels),
        lambda at: filters[(at[0], *[0] * len(taps), at[2], sizes.minimum(at[1], columns - 1))],
    )
    pitch = sizes.round_up(sizes.maximum(channels, words), tile.lanes)
    rows = Tensor((groups, whole, pitch), DType.float32, Rewriting(source, depth, tile, rewrite))
    return pack_panels(
        compute((groups, words, whole), lambda at: rows[at[0], at[2], at[1]].bitcast(dtype)), tile
    )


def multiply_scaled(
    known: lang.Sizes,
    tile: Tile,
    walk: Walk,
    left: Pointer,
    right: Pointer,
    sums: Pointer,
    ahead: Pointer,
    pace: Value,
    rows: Value,
) -> None:
    ((steps, _),), pitch = walk.loops, sizes.high(walk.left_row)
    row_tail, column_tail = left + sizes.high(steps), right + sizes.high(steps * walk.right_step)

    def of_columns(word: Tail, dtype: DType) -> list[Value]:
        first = column_tail.cast(dtype) + word * sizes.high(walk.right_step)
        return [(first + v * tile.lanes).load(tile.lanes) for v in range(tile.vectors)]

    def multiply(tile: Tile) -> None:
        totals = accumulate(known, tile, walk, left.cast(right.dtype), right, ahead, pace)
        crosses, units = of_columns(Tail.CROSS, right.dtype), of_columns(Tail.UNIT, DType.float32)
        for r, row in enumerate(totals):
            tail = row_tail + r * pitch
            cross, unit = tail.cast(right.dtype)[Tail.CROSS], tail[Tail.UNIT]
            for v, total in enumerate(row):
                product = total - cross - crosses[v] if tile.paired else total
                place = sums + r * sizes.high(walk.sums_row) + v * tile.lanes
                place.store(product.to(DType.float32) * units[v] * unit)

    # A tail is read first, but lies where fetching ahead would reach it last.
    next_tail = column_tail + sizes.high((steps + len(Tail)) * walk.right_step)
    for line in range(0, len(Tail) * sizes.high(walk.right_step), tile.lanes) if walk.prefetches else ():
        (next_tail + line).prefetch(2)
    if not (tile.paired and right.dtype.is_float):
        multiply(tile)
        return
    # Past `rows` lies whatever an earlier call left, which must not change a bit of this one's result.
    plain = Variable(lang.any_lane(functools.reduce(or_, of_columns(Tail.PLAIN, DType.int32)).ne(0)))
    with lang.loop(rows) as r:
        plain.set(plain.get() | row_tail.cast(DType.int32)[r * pitch + Tail.PLAIN].ne(0))
    lang.branch(plain.get(), lambda: multiply(replace(tile, paired=False)), lambda: multiply(tile))
