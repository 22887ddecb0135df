"""Attention in one pass, with memory that is linear in the length.

A task takes one vector tile of queries through every key. Its scores are kept transposed, a query to a lane,
so that the softmax needs no operation across lanes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from firebrick import lang
from firebrick.cpu.machine import Machine
from firebrick.cpu.nest import write_stores
from firebrick.cpu.scope import Scope
from firebrick.cpu.site import Array, CpuRoutine, Site, fill
from firebrick.cpu.tile import Tile, Walk, choose_tile, heights, multiply_fitting, widths
from firebrick.graph import Axis, DType, Shape, Size, sizes
from firebrick.lang import Variable, elementwise
from firebrick.plan import Store
from firebrick.tensor import Tensor, as_expr, choose, where
from firebrick.tensor.forms import Attention


@dataclass(frozen=True, eq=False)
class FusedAttention(CpuRoutine):
    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    causal: bool
    score_tile: Tile  # keys by queries
    value_tile: Tile  # queries by the values' features

    def __str__(self) -> str:
        return "attention"

    def flops(self, shape: Shape) -> Size:
        return 2 * sizes.product(shape[:-1]) * self.key.shape[-2] * (self.key.shape[-1] + shape[-1])

    def write(self, site: Site) -> None:
        *batch, length, features = site.shape
        (count, depth), dtype, width = self.key.shape[-2:], self.key.dtype, self.score_tile.columns
        # Tiles may run past the last key and the last query, into these margins.
        padded = count + self.score_tile.rows
        keys = site.local(dtype, (padded, depth))
        values = site.local(dtype, (count, sizes.round_up(features, self.value_tile.columns)))
        queries, scores = site.local(dtype, (depth, width)), site.local(dtype, (padded, width))
        scales = site.local(dtype, (width,))
        sums = site.local(dtype, (self.value_tile.rows, self.value_tile.columns))
        last_staged = Variable(-1)
        with site.tasks([*batch, sizes.ceildiv(length, width)]) as (scope, (*head, block)):
            wanted = scope.size(sizes.flatten(head, batch))
            with lang.when(last_staged.get().ne(wanted)):
                last_staged.set(wanted)
                fill(scope.child(), keys, (count, depth), lambda at: site.operand(self.key, (*head, *at)))
                fill(
                    scope.child(),
                    values,
                    (count, values.strides[0]),
                    lambda at: choose(at[1] < features, site.operand(self.value, (*head, *at)), 0),
                )
            first = block * width
            rows = scope.part(length, first, width)
            seen = sizes.minimum(count, first + rows) if self.causal else count
            fill(
                scope,
                queries,
                (depth, width),
                lambda at: choose(at[1] < rows, site.operand(self.query, (*head, first + at[1], at[0])), 0),
            )
            self._score(site, scope, keys, queries, scores, seen, rows)
            self._mask(site, scope, scores, (*head, first), seen, rows)
            _softmax(scope, scores, scales, seen, rows, self.score_tile.lanes)
            self._blend(site, scope, scores, values, scales, sums, (*head, first), seen, rows)

    def _score(
        self, site: Site, outer: Scope, keys: Array, queries: Array, scores: Array, seen: Size, rows: Size
    ) -> None:
        tile = self.score_tile
        walk = Walk(((self.key.shape[-1], 1),), keys.strides[0], tile.columns, tile.columns)
        with outer.over(sizes.ceildiv(seen, tile.rows)) as (scope, number):
            at = (number * tile.rows,)
            shape = scope.part(seen, at[0], tile.rows), rows
            operands = [*map(scope.address, (keys[at], queries[()], scores[at]))]
            every_width = range(tile.vectors, 0, -1)
            multiply_fitting(
                site, scope, tile, walk, heights(tile, [seen], (4,)), every_width, shape, operands
            )

    def _mask(self, site: Site, scope: Scope, scores: Array, corner: Shape, seen: Size, rows: Size) -> None:
        key, row = Axis(seen, "key"), Axis(rows, "row")
        query = corner[-1] + row
        score = target = scores[key, row]
        if self.bias is not None:
            score += site.operand(self.bias, (*corner[:-1], query, key))
        if self.causal:
            score = where(as_expr(query - key, DType.int32) >= 0, score, -math.inf)
        if score is not target:
            write_stores(scope, (key, row), [Store(target, score)])

    def _blend(
        self,
        site: Site,
        outer: Scope,
        weights: Array,
        values: Array,
        scales: Array,
        sums: Array,
        corner: Shape,
        seen: Size,
        rows: Size,
    ) -> None:
        tile, width = self.value_tile, self.score_tile.columns
        length, features = site.shape[-2:]
        walk = Walk(((seen, width),), 1, values.strides[0], tile.columns)
        options = heights(tile, [sizes.minimum(length, width), length % width], (4,))
        tiles = (sizes.ceildiv(features, tile.columns), sizes.ceildiv(rows, tile.rows))
        with outer.over_all(tiles) as (scope, (panel, across)):
            top, left = across * tile.rows, panel * tile.columns
            shape = scope.part(rows, top, tile.rows), scope.part(features, left, tile.columns)
            operands = [*map(scope.address, (weights[0, top], values[0, left], sums[()]))]
            multiply_fitting(site, scope, tile, walk, options, widths(tile, features), shape, operands)
            row, column = map(Axis, shape)
            index = (*corner[:-1], corner[-1] + top + row, left + column)
            site.finish(scope, (row, column), index, sums[row, column] * scales[(top + row,)])


def _softmax(outer: Scope, scores: Array, scales: Array, seen: Size, rows: Size, lanes: int) -> None:
    """Replace scores by their exponentials, and leave in `scales` what would make those sum to 1."""
    dtype, pitch = scores.buffer.dtype, outer.size(scores.strides[0])
    with outer.over(sizes.ceildiv(rows, lanes)) as (scope, vector):
        column, count = scope.address(scores[0, vector * lanes]), scope.size(seen)
        # A NaN is passed over here, but reaches the sum.
        peak = Variable(lang.const(-math.inf, dtype, lanes))
        with lang.loop(count) as key:
            peak.set(lang.greater((column + key * pitch).load(lanes), peak.get()))
        shift = lang.select(peak.get().eq(-math.inf), 0, peak.get())
        total = Variable(lang.const(0, dtype, lanes))
        with lang.loop(count) as key:
            weight = elementwise.OPERATIONS["exp"]((column + key * pitch).load(lanes) - shift)
            (column + key * pitch).store(weight)
            total.set(total.get() + weight)
        scope.address(scales[(vector * lanes,)]).store(lang.select(total.get().eq(0), 0, 1 / total.get()))


def attention(machine: Machine, form: Attention) -> FusedAttention:
    dtype, (length, depth), (count, features) = form.query.dtype, form.query.shape[-2:], form.value.shape[-2:]
    width = min(sizes.high(length), 2 * machine.lanes(dtype))
    score_tile = choose_tile(machine, dtype, count, width, depth)
    value_tile = choose_tile(machine, dtype, width, features, count)
    return FusedAttention(form.query, form.key, form.value, form.bias, form.causal, score_tile, value_tile)
