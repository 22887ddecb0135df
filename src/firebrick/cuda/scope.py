"""A scope that belongs to one thread of a grid, and the stage: what the grid does between two barriers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from firebrick import lang
from firebrick.cuda.reductions import free_reductions
from firebrick.graph import Axis, Size, Symbol, sizes
from firebrick.graph.terms import walk
from firebrick.lang import Pointer, Value, Variable, elementwise, math, scope
from firebrick.tensor import Expr, Tensor
from firebrick.tensor.expr import neutral

# A function from our math library takes about this many instructions.
FUNCTION_WORK = 16


@dataclass(frozen=True)
class Grid:
    """Where a thread stands. Blocks have `width` threads."""

    width: int
    thread: Value  # in its block
    position: Value  # in the whole grid
    count: Value  # of the whole grid's threads


class Scope(scope.Scope):
    def __init__(
        self, grid: Grid, symbols: dict[Symbol, Value], memory: dict[Tensor, Pointer], fail: scope.Fail
    ) -> None:
        super().__init__(symbols, memory, fail)
        self.grid = grid

    def at(self, axes: Sequence[Axis], position: Value) -> Scope:
        """A scope in which the axes hold the index of a row-major position."""
        inside, extents = self.child(), [axis.extent for axis in axes]
        flat = Axis(sizes.product(extents))
        inside.bind(flat, position)
        for axis, part in zip(axes, sizes.unflatten(flat, extents)):
            inside.bind(axis, inside.size(part))
        return inside

    @contextmanager
    def across_grid(self, axes: Sequence[Axis]) -> Iterator[Scope]:
        """This thread's share of every index of the axes. Neighbouring threads take neighbouring ones."""
        with lang.loop(self.size(count_of(axes)), self.grid.position, self.grid.count) as position:
            yield self.at(axes, position)

    @contextmanager
    def across_team(self, axes: Sequence[Axis], team: int) -> Iterator[Scope]:
        """The same, among `team` neighbouring threads. All make the same turns, so the loop can unroll."""
        count = count_of(axes)
        with lang.loop(self.size(sizes.ceildiv(count, team))) as turn:
            position = turn * team + (self.grid.thread & team - 1)
            with lang.when(self.condition(sizes.zero(count % team)) | (position < self.child().size(count))):
                yield self.at(axes, position)

    def reduce(self, reduction: Expr) -> Value:
        """By this thread alone."""
        total = running_total(reduction)
        self.child()._accumulate_over(reduction.args[2:], reduction, total)
        return total.get()

    def _accumulate_over(self, axes: Sequence[Axis], reduction: Expr, total: Variable) -> None:
        if not axes:
            return self.accumulate(total, reduction.args[0], reduction.args[1])
        with self.given(axes[0].extent > 0) as outside:
            for inner in free_reductions(reduction.args[1]):
                if inner.is_certain and inner.term.symbols <= outside.bound:
                    outside.value(inner.term)
            with lang.loop(outside.size(axes[0].extent)) as index:
                inside = outside.child()
                inside.bind(axes[0], index)
                inside._accumulate_over(axes[1:], reduction, total)

    def accumulate(self, total: Variable, combine: str, element: Expr) -> None:
        if (combine, element.op) == ("add", "mul") and element.dtype.is_float:
            left, right = map(self.value, element.args)
            total.set(lang.fma(left, right, total.get()))
        else:
            value = self.value(element)
            total.set(elementwise.OPERATIONS[combine](total.get(), value))


@dataclass(frozen=True)
class Stage:
    """Work for any number of blocks, whose threads need nothing that another block writes in it."""

    buffers: list[Tensor]
    threads: Size  # the most that it can use
    write: Callable[[Scope], None]


def running_total(reduction: Expr) -> Variable:
    return Variable(lang.const(neutral(reduction.args[0], reduction.dtype).args[0], reduction.dtype))


def count_of(axes: Sequence[Axis]) -> Size:
    return sizes.product(axis.extent for axis in axes)


def work_of(axes: Sequence[Axis], exprs: Sequence[Expr]) -> Size:
    """The scalar operations in a loop nest, where reductions leave the loops that do not move them."""
    terms = [term for term in walk(*exprs, prune="reduce") if isinstance(term, Expr)]
    work = count_of(axes) * sum(
        FUNCTION_WORK if term.op in math.FUNCTIONS else term.op != "constant" for term in terms
    )
    for term in terms:
        if term.op == "reduce":
            moving = [axis for axis in axes if axis in term.symbols]
            work += work_of((*moving, *term.args[2:]), [term.args[1]])
    return work
