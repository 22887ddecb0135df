"""The stages of a kernel that is only a loop nest.

The plan counts on a reduction leaving the loops that do not move it. Threads share no such values, so one
that cannot be shared within a team gets a stage of its own, and a temporary buffer. So does a reduction with
too few rows to fill the card, which is cut into parts.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field

from firebrick.cuda.reductions import free_reductions
from firebrick.cuda.scope import Scope, Stage, count_of, work_of
from firebrick.cuda.teams import MOST_SHARE, Rows
from firebrick.graph import Axis, Shape, sizes
from firebrick.graph.terms import substitute
from firebrick.plan import Kernel, Store
from firebrick.plan.memory import buffers_of
from firebrick.plan.nests import Nest, simplified
from firebrick.tensor import Expr, Tensor, choose, reduce
from firebrick.tensor.expr import neutral
from firebrick.tensor.forms import Given

# While part of the card is idle, a thread with more operations than this takes longer than another launch.
THREAD_WORK = 1024
MOST_PARTS = 256


@dataclass(frozen=True)
class Mapper:
    """Stages nests for blocks of `width` threads, of which about `threads` can run at once."""

    width: int
    threads: int
    temporaries: list[Tensor] = field(default_factory=list)

    def stages(self, kernel: Kernel) -> Iterator[Stage]:
        return self._stages(simplified(kernel.nest), [store.kept for store in kernel.stores])

    def _stages(self, nest: Nest, kept: Sequence[bool], may_cut: bool = True) -> Iterator[Stage]:
        reductions = free_reductions(*nest.exprs)
        depth = max((free.depth(nest.axes) for free in reductions), default=len(nest.axes))
        rows = Rows(nest.axes[:depth], nest.axes[depth:], reductions)
        team = rows.team(self.width, self.threads) if reductions else 1
        starved = may_cut and self._is_starved(nest, rows, team)
        for free in reductions:
            if free.is_certain and (starved or free.depth(nest.axes) < depth):
                axes = tuple(axis for axis in nest.axes if axis in free.term.symbols)
                if starved and not free_reductions(free.term.args[1]):
                    stand_in = yield from self._in_parts(axes, free.term)
                else:
                    stand_in = yield from self._stored(axes, free.term)
                yield from self._stages(nest.replaced({free.term: stand_in}), kept, may_cut)
                return
        stores = tuple(map(Store, nest.exprs[::2], nest.exprs[1::2], kept))

        def store_all(scope: Scope) -> None:
            for store in stores:
                scope.known[store.target] = scope.value(store.value)
                if store.kept:
                    scope.store(store.target, scope.known[store.target])

        def write(scope: Scope) -> None:
            if reductions:
                return rows.write(scope, team, store_all)
            with scope.across_grid(nest.axes) as inside:
                store_all(inside)

        yield Stage(buffers_of(Kernel(nest.axes, stores, (), None, {})), count_of(rows.outer) * team, write)

    def _is_starved(self, nest: Nest, rows: Rows, team: int) -> bool:
        busy = max(sizes.typical(count_of(rows.outer)), 1) * team
        if 4 * busy > self.threads or self.threads == self.width:
            return False
        longest = max((sizes.largest(count_of(free.term.args[2:])) for free in rows.reductions), default=0)
        work = sizes.typical(work_of(nest.axes, nest.exprs))
        return work > THREAD_WORK * busy or longest > MOST_SHARE * team

    def _stored(self, axes: tuple[Axis, ...], value: Expr) -> Generator[Stage, None, Expr]:
        """Yields the stages that store a value at every index of the axes, and returns its element."""
        self.temporaries.append(Tensor((count_of(axes),), value.dtype, Given()))
        element = self.temporaries[-1][sizes.flatten(axes, [axis.extent for axis in axes])]
        yield from self._stages(simplified(Nest(axes, (element, value))), [True], may_cut=False)
        return element

    def _in_parts(self, axes: tuple[Axis, ...], reduction: Expr) -> Generator[Stage, None, Expr]:
        combine, body, *own = reduction.args
        count, room = count_of(own), self.threads // (max(sizes.typical(count_of(axes)), 1) * self.width)
        parts = min(MOST_PARTS, room, sizes.largest(count) // self.width)
        if parts < 2:
            return (yield from self._stored(axes, reduction))
        part, length = Axis(parts), sizes.ceildiv(count, parts)

        def element(at: Shape) -> Expr:
            position = part * length + at[0]
            index = sizes.unflatten(position, [axis.extent for axis in own])
            inside = substitute(body, dict(zip(own, index)))
            return choose(position < count, inside, neutral(combine, body.dtype))

        partial = yield from self._stored((*axes, part), reduce(combine, (length,), element))
        whole = reduce(combine, (parts,), lambda at: substitute(partial, {part: at[0]}))
        return (yield from self._stored(axes, whole))
