"""Convolution by Winograd's method: transform tiles of the band, multiply point by point, and transform back.

The transforms spread each input over its whole tile. A band that holds a NaN, an infinity or an outlier is
therefore convolved directly.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from firebrick import lang
from firebrick.cpu.direct import Direct, Lookahead, prefetches
from firebrick.cpu.paired import paired_panels, rewrite_row
from firebrick.cpu.rows import Tail, steps_of
from firebrick.cpu.scaled import multiply_scaled, rewriter
from firebrick.cpu.scope import Scope
from firebrick.cpu.site import Array, Site
from firebrick.cpu.sliding import Problem, Task, pack_panels
from firebrick.cpu.tile import Tile, Walk, heights, multiply_fitting, multiply_tile
from firebrick.cpu.toom_cook import Algorithm, Matrix, transform
from firebrick.graph import Axis, DType, Shape, Size, sizes
from firebrick.lang import Pointer, PointerTo, Value
from firebrick.tensor import Expr, Tensor, as_expr, choose, compute, constant, reduce, where

# A band is safe if its largest value is at most 2 to this power times the magnitude of each sampled pixel.
SAFE_EXPONENTS = 10
SAMPLED_EVERY = 7
# Few, since only the blocks at the edges need them, and each costs time to build.
EDGE_HEIGHTS = (4, 8)
_ONE_BITS, _HUGE_BITS, _EXPONENT = 0x3F800000, 0x70000000, 1 << 23


@dataclass(frozen=True)
class Tiling:
    """The tiles of a problem under one algorithm per dimension. Dilation interleaves as many of them."""

    problem: Problem
    algorithms: tuple[Algorithm, ...]

    @property
    def points(self) -> int:
        return math.prod(algorithm.points for algorithm in self.algorithms)

    @property
    def sections(self) -> int:
        return self.algorithms[-1].sections

    @property
    def periods(self) -> tuple[int, ...]:
        """The outputs that one round of interleaved tiles covers."""
        return tuple(a.width * w.dilation for a, w in zip(self.algorithms, self.problem.windows))

    def tiles(self, outputs: Shape) -> Shape:
        return tuple(
            sizes.ceildiv(n, p) * w.dilation for n, p, w in zip(outputs, self.periods, self.problem.windows)
        )

    def transformed_tiles(self, outputs: Shape) -> Shape:
        *outer, last = self.tiles(outputs)
        return (*outer, last + (self.sections - 1) * self.problem.windows[-1].dilation)

    def first_output(self, tile: Shape) -> Shape:
        return tuple(
            t // w.dilation * p + t % w.dilation for t, p, w in zip(tile, self.periods, self.problem.windows)
        )

    def staged(self, outputs: Shape) -> Shape:
        spans = zip(outputs, self.periods, self.algorithms, self.problem.windows)
        return tuple(
            (sizes.ceildiv(n, p) + a.sections - 2) * p * w.stride + a.span * w.dilation
            for n, p, a, w in spans
        )


@dataclass(frozen=True, eq=False)
class Winograd(Direct):
    transformed: Tensor
    tiling: Tiling
    factors: Tensor | None  # of each point's channels, if the points are multiplied in pairs

    @property
    def packed(self) -> tuple[Tensor, ...]:
        return self.transformed, self.panels, *([self.factors] if self.factors else [])

    def __str__(self) -> str:
        return f"{super().__str__()}, by {'x'.join(str(a.width) for a in self.tiling.algorithms[1:])}"

    @property
    def steps(self) -> int:
        return steps_of(sizes.high(self.problem.channels), self.tile)

    def staged(self, outputs: Shape) -> Shape:
        return self.tiling.staged(outputs)

    @property
    def overhangs(self) -> bool:
        return True

    def begin(self, site: Site, band: Array) -> tuple[Callable[[Task], None], Callable[[Task], None]]:
        tiling, tile, dtype = self.tiling, self.tile, self.image.dtype
        # An odd count spreads the points over the sets of the cache. A tile may run into the margin.
        rows = sizes.high(sizes.product(tiling.transformed_tiles(self.block)) + tile.rows) | 1
        words = self.steps + len(Tail) * tile.paired
        pitch = self.pitch(sizes.round_up(words, _width(tile, words)))
        inputs = site.local(dtype, (tiling.points, rows, pitch))
        products = site.local(dtype, (tiling.points, rows, tile.columns))
        strip = site.local(dtype, (*tiling.periods[:-1], self.block[-1], tile.columns))
        safe = lang.Variable(lang.const(False, DType.bool))

        def after_staging(task: Task) -> None:
            safe.set(task.scope.value(_is_safe(band, (*self.staged(task.counts), self.problem.channels))))
            self._transform_band(site, task, band, inputs)

        def multiply(task: Task) -> None:
            self._multiply_points(site, task, inputs, products)
            strips = [sizes.ceildiv(n, period) for n, period in zip(task.counts[:-1], tiling.periods)]
            with task.scope.over_all(strips) as (scope, position):
                top = [i * period for i, period in zip(position, tiling.periods)]
                extents = [
                    *map(scope.part, task.counts, top, tiling.periods[:-1]),
                    task.counts[-1],
                ]
                lang.branch(
                    safe.get(),
                    lambda: self._transform_strip(site, scope.child(), task, position, products, strip),
                    lambda: self._convolve_strip(site, scope.child(), task, top, band, strip),
                )
                axes, column = [Axis(extent) for extent in extents], Axis(task.columns)
                at = [*(start + axis for start, axis in zip(top, axes)), axes[-1]]
                self.finish(
                    site, scope, task, (*axes[:-1], column, axes[-1]), (*at, column), strip[(*axes, column)]
                )

        return after_staging, multiply

    def _transform_band(self, site: Site, task: Task, band: Array, inputs: Array) -> None:
        tiling, windows = self.tiling, self.problem.windows
        steps = [w.dilation * pitch for w, pitch in zip(windows, band.strides)]
        point_steps = [inputs.strides[0] * s for s in sizes.strides([a.points for a in tiling.algorithms])]
        matrices = [a.inputs for a in tiling.algorithms]
        channels = self.problem.channels
        apply = _transformer(site, _width(self.tile, channels), matrices, steps, point_steps, channels)
        tiles = tiling.transformed_tiles(task.counts)
        with task.scope.over_all(tiles) as (scope, at):
            corner = [i * w.stride for i, w in zip(tiling.first_output(at), windows)]
            apply(scope.address(band[corner]), scope.address(inputs[0, sizes.flatten(at, tiles)]))
        if self.factors:
            rewrite = rewriter(site, rewrite_row, self.problem.channels, self.tile, 1)
            with task.scope.over_all((tiling.points, sizes.product(tiles))) as (scope, at):
                rewrite(scope.address(inputs[at]), self.panel(site, scope, self.factors, (task.group, at[0])))

    def _multiply_points(self, site: Site, task: Task, inputs: Array, products: Array) -> None:
        tiling, tile, pitch = self.tiling, self.tile, inputs.strides[1]
        ends = itertools.product(*map(self.counts, range(len(self.block))))
        counts = [sizes.product(tiling.tiles(outputs)) for outputs in ends]
        loops = (
            (tiling.sections, self.problem.windows[-1].dilation * pitch),
            (self.steps // tile.pack, tile.pack),
        )
        lines = prefetches(tile, self.transformed, (sizes.low(counts[0]),))
        walk = Walk(loops[tiling.sections == 1 :], pitch, tile.columns * tile.pack, tile.columns, lines)
        options, multiply = (
            heights(tile, counts, EDGE_HEIGHTS),
            multiply_scaled if tile.paired else multiply_tile,
        )
        count = task.scope.name(sizes.product(tiling.tiles(task.counts)), 1, sizes.high(counts[0]))
        fetch = task.streams.fetcher(task.scope, tiling.points * sizes.ceildiv(count, tile.rows))
        with task.scope.over(tiling.points) as (outer, point):
            panel = self.panel(site, outer, self.transformed, (task.group, task.panel, point))
            ahead = Lookahead(
                outer, panel, sizes.product(self.transformed.shape[3:]), walk, sizes.ceildiv(count, tile.rows)
            )
            with outer.over(sizes.ceildiv(count, tile.rows)) as (scope, number):
                fetch()
                at = (point, number * tile.rows)
                shape = scope.part(count, at[1], tile.rows), task.columns
                addresses = scope.address(inputs[at]), panel, scope.address(products[at])
                operands = (*addresses, *ahead.share(scope, number), scope.size(shape[0]))
                multiply_fitting(site, scope, tile, walk, options, self.widths, shape, operands, multiply)

    def _transform_strip(
        self, site: Site, outer: Scope, task: Task, position: Shape, products: Array, strip: Array
    ) -> None:
        tiling, windows = self.tiling, self.problem.windows
        point_steps = [products.strides[0] * s for s in sizes.strides([a.points for a in tiling.algorithms])]
        steps = [w.dilation * pitch for w, pitch in zip(windows, strip.strides)]
        # The strip has no gaps, so a vector that ran past a pixel's columns would overwrite the next pixel.
        columns, matrices = self.tile.columns, [a.outputs for a in tiling.algorithms]
        apply = _transformer(site, math.gcd(self.tile.lanes, columns), matrices, point_steps, steps, columns)
        tiles = tiling.tiles(task.counts)
        with outer.over_all([*(w.dilation for w in windows[:-1]), tiles[-1]]) as (scope, within):
            at = [start * w.dilation + i for start, w, i in zip((*position, 0), windows, within)]
            apply(
                scope.address(products[0, sizes.flatten(at, tiles)]),
                scope.address(strip[tiling.first_output(within)]),
            )

    def _convolve_strip(
        self, site: Site, outer: Scope, task: Task, top: Sequence[Size], band: Array, strip: Array
    ) -> None:
        dividing = (n for n in range(self.tile.rows, 0, -1) if self.block[-1] % n == 0)
        tile = replace(self.tile, rows=next(dividing), paired=False)
        panel = self.panel(site, outer, self.panels, (task.group, task.panel))
        with outer.over_all([*self.tiling.periods[:-1], sizes.ceildiv(task.counts[-1], tile.rows)]) as (
            scope,
            within,
        ):
            at = (*within[:-1], within[-1] * tile.rows)
            corner = [(start + i) * w.stride for start, i, w in zip((*top, 0), at, self.problem.windows)]
            operands = (scope.address(band[corner]), panel, scope.address(strip[at]))
            walk = self.walk(band, strip)
            multiply_fitting(
                site,
                scope,
                tile,
                walk,
                [tile.rows],
                [tile.vectors],
                (tile.rows, tile.columns),
                operands,
            )


def _width(tile: Tile, channels: Size) -> int:
    """The lanes with which to run over so many channels."""
    return min(tile.lanes, 1 << (sizes.high(channels) - 1).bit_length())


def _transformer(
    site: Site,
    lanes: int,
    matrices: Sequence[Matrix],
    source_steps: Sequence[Size],
    target_steps: Sequence[Size],
    channels: Size,
) -> lang.Callee:
    """A function that applies one matrix along each dimension of a tile, for every channel."""

    def offset(index: Sequence[int], steps: Sequence[Size]) -> int:
        return sum(i * sizes.high(step) for i, step in zip(index, steps))

    def body(source: Pointer, target: Pointer) -> None:
        with lang.loop(sizes.high(channels), step=lanes) as channel:

            def lines(at: tuple[int, ...], d: int) -> dict[tuple[int, ...], Value]:
                """The inputs under `at`, transformed along the dimensions from `d` on."""
                if d == len(matrices):
                    return {(): (source + channel + offset(at, source_steps)).load(lanes)}
                inner = [lines((*at, i), d + 1) for i in range(len(matrices[d][0]))]
                results = {}
                for rest in inner[0]:
                    for i, value in enumerate(transform(matrices[d], [line[rest] for line in inner])):
                        results[(i, *rest)] = value
                        if d == outermost:
                            (target + channel + offset((*at, i, *rest), target_steps)).store(value)
                return results

            outermost = next(d for d, matrix in enumerate(matrices) if len(matrix) > 1)
            lines((), 0)

    return site.module.define("transform", [PointerTo(DType.float32)] * 2, body)


def _is_safe(band: Array, extents: Shape) -> Expr:
    """Magnitudes are compared by their bits, among which NaN is the greatest."""

    def magnitude(at: Shape) -> Expr:
        return band[at].bitcast(DType.int32) & 0x7FFFFFFF

    def sampled(at: Shape) -> Expr:
        across = sizes.minimum(SAMPLED_EVERY * at[-1] + SAMPLED_EVERY // 2, extents[-2] - 1)
        pixel = reduce("maximum", extents[-1:], lambda channel: magnitude((*at[:-1], across, *channel)))
        return where(pixel.eq(0), _HUGE_BITS, pixel)

    largest = reduce("maximum", extents, magnitude)
    least = reduce("minimum", (*extents[:-2], sizes.ceildiv(extents[-2], SAMPLED_EVERY)), sampled)
    return (largest < _HUGE_BITS) & (
        largest - where(least < _HUGE_BITS, least, _ONE_BITS) < SAFE_EXPONENTS * _EXPONENT
    )


def winograd(tiling: Tiling, tile: Tile, block: tuple[int, ...]) -> Winograd:
    problem, algorithms = tiling.problem, tiling.algorithms
    panels = pack_panels(problem.filters, tile)
    tables = [_table(algorithm.taps) for algorithm in algorithms]
    rank, length = len(algorithms), tables[-1].shape[1]

    def element(at: Shape) -> Expr:
        group, panel, point, section, *inner = at
        points = sizes.unflatten(point, [algorithm.points for algorithm in algorithms])

        def term(taps: Shape) -> Expr:
            last = section * length + taps[-1]
            weight = choose(
                last < panels.shape[1 + rank], panels[(group, panel, *taps[:-1], last, *inner)], 0
            )
            return weight * math.prod(table[p, tap] for table, p, tap in zip(tables, points, taps))

        return reduce("add", [table.shape[1] for table in tables], term)

    transformed = compute(
        (*panels.shape[:2], tiling.points, tiling.sections, *panels.shape[2 + rank :]), element
    )
    transformed, factors = _in_pairs(transformed, problem, tile) if tile.paired else (transformed, None)
    return Winograd(problem.image, problem, tile, block, panels, transformed, tiling, factors)


def _in_pairs(transformed: Tensor, problem: Problem, tile: Tile) -> tuple[Tensor, Tensor]:
    """Each point is a matmul of its own."""
    groups, count, points = transformed.shape[:3]

    def weight(at: Shape) -> Expr:
        group, point = sizes.unflatten(at[0], (groups, points))
        panel, column = sizes.unflatten(at[2], (count, tile.columns))
        return transformed[group, panel, point, 0, at[1], column, 0]

    panels, factors = paired_panels(
        compute((groups * points, problem.channels, problem.columns), weight), tile
    )
    return (
        compute(
            (groups, count, points, *panels.shape[2:]),
            lambda at: panels[(at[0] * points + at[2], at[1], *at[3:])],
        ),
        compute((groups, points, problem.channels), lambda at: factors[at[0] * points + at[1], at[2]]),
    )


def _table(matrix: Matrix) -> Tensor:
    def element(at: Shape) -> Expr:
        position, value = as_expr(at[0] * len(matrix[0]) + at[1], DType.int32), constant(0, DType.float32)
        for n, entry in enumerate(itertools.chain(*matrix)):
            value = where(position.eq(n), float(entry), value) if entry else value
        return value

    return compute((len(matrix), len(matrix[0])), element)
