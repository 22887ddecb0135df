"""A pointwise convolution and the depthwise one after it, as one kernel.

The wide map between them is the largest in a mobile network. Here a panel of it is computed straight into a
band, and never reaches memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from firebrick.cpu.depthwise import Depthwise, depthwise_rows
from firebrick.cpu.direct import Direct
from firebrick.cpu.machine import Machine
from firebrick.cpu.matmul import choose_method
from firebrick.cpu.nest import write_stores
from firebrick.cpu.scope import Scope
from firebrick.cpu.site import Array, Site, fill
from firebrick.cpu.sliding import Problem, Task, Window, choose_block, pack_panels
from firebrick.cpu.streams import Streams
from firebrick.graph import Axis, Shape, Size, sizes
from firebrick.graph.terms import Term, rewrite, walk
from firebrick.plan import Store
from firebrick.tensor import Expr, Tensor, compute
from firebrick.tensor.expr import new_axes
from firebrick.tensor.forms import Convolution, Map

# To store a vector of the wide map, and to stage it again.
STORING_CYCLES = 6


@dataclass(frozen=True)
class Expansion:
    """`activation` maps each element of `product`, the result of `form`, with the help of constants."""

    form: Convolution
    product: Tensor
    activation: Map


def find_expansion(image: Tensor, readers: Mapping[Tensor, int]) -> Expansion | None:
    """The pointwise convolution that an image is a map of, if nothing else needs either."""
    axes, index = new_axes(image.shape)
    body = image[index]
    while readers.get(image) == 1 and not image.is_constant:
        form = image.form
        if isinstance(form, Convolution):
            return Expansion(form, image, Map(axes, body)) if _is_pointwise(form, image) else None
        if not isinstance(form, Map) or {"reduce", "choose", "lookup"} & {t.op for t in walk(form.body)}:
            return None
        body = rewrite(body, lambda term: form.at(index) if term is image[index] else None)
        varying = [term for term in walk(body) if term.op == "read" and not term.args[0].is_constant]
        if len(varying) != 1 or varying[0].args[0].shape != image.shape or varying[0].args[1:] != index:
            return None
        image = varying[0].args[0]
    return None


def _is_pointwise(form: Convolution, result: Tensor) -> bool:
    single = {*form.filters.shape[2:], *form.stride, form.groups} == {1} and not any(form.padding)
    return single and form.image.shape[2:] == result.shape[2:] and form.filters.is_constant


@dataclass(frozen=True, eq=False)
class Expanded(Depthwise):
    """Its image is the narrow one."""

    expansion: Expansion
    pointwise: Direct

    @cached_property
    def operands(self) -> tuple[Tensor, ...]:
        constants = (x for x in self.expansion.activation.operands if x is not self.expansion.product)
        return (self.image, *self.packed, *constants)

    @property
    def packed(self) -> tuple[Tensor, ...]:
        return *self.pointwise.packed, self.panels

    def flops(self, shape: Shape) -> Size:
        return super().flops(shape) + self.pointwise.flops(self.expansion.product.shape)

    def pitch(self, channels: Size) -> Size:
        return self.pointwise.pitch(channels)

    @property
    def stages_panels(self) -> bool:
        return False

    def begin(self, site: Site, band: Array) -> tuple[Callable[[Task], None], Callable[[Task], None]]:
        wide = site.local(self.image.dtype, (*self.staged(self.block), self.tile.columns))

        def after_staging(task: Task) -> None:
            prepare(self._inside_image(task))
            extents = (*self.staged(task.counts), self.tile.columns)
            fill(task.scope, wide, extents, lambda at: self.zero_outside(self.in_image(task, at), wide[at]))

        def activate(scope: Scope, task: Task, axes: Sequence[Axis], at: Shape, total: Expr) -> None:
            batch, *space = (start + i for start, i in zip(task.corner, at))
            index = (batch, task.panel * self.tile.columns + at[-1], *space)

            def operand(term: Term) -> Expr | None:
                if term.op != "read":
                    return None
                source, *position = term.args
                return total if source is self.expansion.product else site.operand(source, position)

            target = wide[[*(start + i for start, i in zip(task.origin, at)), at[-1]]]
            write_stores(scope, axes, [Store(target, rewrite(self.expansion.activation.at(index), operand))])

        prepare, expand = self.pointwise.passing(site, band, activate)
        convolve = super().begin(site, wide)[1]

        def multiply(task: Task) -> None:
            expand(self._inside_image(task))
            convolve(replace(task, streams=Streams({})))

        return after_staging, multiply

    def _inside_image(self, task: Task) -> Task:
        """The part of the task's band that is not padding, as a task of the pointwise convolution."""
        corner, counts, origin = [], [], []
        spans = zip(
            self.in_image(task, task.origin), self.staged(task.counts), self.image.shape, self.pointwise.block
        )
        for start, extent, limit, most in spans:
            corner.append(sizes.maximum(start, 0))
            origin.append(corner[-1] - start)
            count = sizes.maximum(sizes.minimum(start + extent, limit) - corner[-1], 0)
            counts.append(task.scope.name(count, 0, most))
        return replace(task, corner=tuple(corner), counts=tuple(counts), origin=tuple(origin))


def _repetition(problem: Problem, block: tuple[int, ...]) -> float:
    """How many times over the wide map is computed, since the blocks' halos overlap."""
    spans = zip(problem.windows, map(sizes.typical, problem.outputs), block)
    return math.prod(
        1 + (outputs - 1) // length * max(sizes.high(w.reach(1)) - w.stride, 0) / max(outputs * w.stride, 1)
        for w, outputs, length in spans
    )


def expanded(machine: Machine, problem: Problem, expansion: Expansion) -> Expanded | None:
    """`problem` is the depthwise convolution's. Nothing comes of it if the halos cost more than is saved."""
    narrow, weights = expansion.form.image, expansion.form.filters
    space, channels, columns = problem.image.shape[:-2], narrow.shape[1], problem.columns
    pixels = compute((*space, 1, channels), lambda at: narrow[(at[0], at[-1], *at[1:-2])])
    taps = (1,) * len(space)
    filters = compute(
        (1, *taps, channels, columns), lambda at: weights[(at[-1], at[-2], *[0] * (weights.rank - 2))]
    )
    method, rows = choose_method(machine, space[-1], filters, packs=False), depthwise_rows(machine, problem)
    tile = method.tile
    pixel_bytes = (sizes.high(channels) + tile.columns) * pixels.dtype.itemsize

    def fits(block: Shape) -> bool:
        return sizes.high(sizes.product(problem.reach(block))) * pixel_bytes <= machine.level2_bytes // 2

    block = choose_block(problem, (*taps[1:], rows), fits)
    if (_repetition(problem, block) - 1) * method.cycles * tile.lanes / sizes.high(columns) > STORING_CYCLES:
        return None
    most = tuple(sizes.high(sizes.minimum(n, limit)) for n, limit in zip(problem.reach(block), space))
    first = Problem(pixels, filters, (Window(),) * len(space), space)
    pointwise = method.build(first, tile, most)
    tile = replace(tile, rows=rows, paired=False)
    return Expanded(pixels, problem, tile, block, pack_panels(problem.filters, tile), expansion, pointwise)
