"""A loop nest with reductions. A team of threads takes each row: it reduces together, then stores together.

A team is part of a warp, a warp, or a block. Every thread of a warp or a block takes the same path to each
shuffle or barrier, so a team with no row left repeats the last one, and stores nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from firebrick import lang
from firebrick.cuda.reductions import Free
from firebrick.cuda.scope import Scope, count_of, running_total
from firebrick.graph import Axis, DType, sizes
from firebrick.graph.terms import walk
from firebrick.lang import Value, elementwise, gpu
from firebrick.lang.gpu import WARP
from firebrick.plan.nests import Nest, simplified

# Fewer elements than this for each thread do not repay the shuffles.
LEAST_SHARE = 4
# With more than this, one running sum loses too many digits.
MOST_SHARE = 4096


@dataclass(frozen=True)
class Rows:
    """A nest's axes, cut below its deepest reduction."""

    outer: tuple[Axis, ...]
    inner: tuple[Axis, ...]
    reductions: Sequence[Free]

    def team(self, width: int, threads: int) -> int:
        """The size of a team, where blocks have `width` threads and about `threads` can run at once."""
        rows, columns = (max(sizes.typical(count_of(axes)), 1) for axes in (self.outer, self.inner))
        lengths = [count_of(free.term.args[2:]) for free in self.reductions]
        length = max(columns, *map(sizes.typical, lengths))
        team = min(threads // rows, max(length // LEAST_SHARE, columns))
        if columns > 1 or any(map(self._runs_along_memory, self.reductions)):
            # Reading a whole sector matters to one block, and reading a whole line to the card.
            team = max(team, min(length, WARP if threads > width else WARP // 4))
        team = max(team, max(map(sizes.largest, lengths)) // MOST_SHARE, 1)
        return width if team >= 4 * WARP else min(1 << team.bit_length() - 1, WARP)

    def _runs_along_memory(self, free: Free) -> bool:
        """Whether threads with a row each would read far apart, where a team would read side by side."""
        return any(
            sizes.split(term.args[1], free.term.args[-1])[0] == 1
            and sizes.high(sizes.split(term.args[1], self.outer[-1])[0]) > LEAST_SHARE
            for term in walk(free.term)
            if term.op == "read" and self.outer
        )

    def write(self, outside: Scope, team: int, store: Callable[[Scope], None]) -> None:
        grid, together = outside.grid, max(team, WARP)
        rows = outside.size(count_of(self.outer) * (count_of(self.inner) > 0))
        with lang.loop(rows, grid.position // together * (together // team), grid.count // team) as first:
            row = first + (grid.thread & together - 1) // team
            scope = outside.at(self.outer, lang.lesser(row, rows - 1))
            for free in self.reductions:
                scope.known[free.term] = _reduced(scope, free, team)
            with lang.when(row < rows), scope.across_team(self.inner, team) as inside:
                store(inside)


def _reduced(scope: Scope, free: Free, team: int) -> Value:
    """The reduction's value, in every thread of the team."""
    combine, body, *axes = free.term.args
    true, total = lang.const(True, DType.bool), running_total(free.term)
    reached = [functools.reduce(Value.__and__, map(scope.condition, path), true) for path in free.paths]
    with lang.when(functools.reduce(Value.__or__, reached)):
        if team == 1:
            total.set(scope.child().reduce(free.term))
        else:
            nest = simplified(Nest(tuple(axes), (body,)))
            with scope.child().across_team(nest.axes, team) as inside:
                inside.accumulate(total, combine, nest.exprs[0])
    value = _butterfly(total.get(), combine, min(team, WARP))
    if team <= WARP:
        return value
    warps, thread = team // WARP, scope.grid.thread
    parts = gpu.shared_memory("warp_totals", 8 * WARP).cast(value.dtype)
    with lang.when((thread & WARP - 1).eq(0)):
        parts[thread // WARP] = value
    gpu.barrier()
    value = parts[thread & warps - 1]
    gpu.barrier()  # the next reduction writes there again
    return _butterfly(value, combine, warps)


def _butterfly(value: Value, combine: str, lanes: int) -> Value:
    for level in range(lanes.bit_length() - 1):
        value = elementwise.OPERATIONS[combine](value, gpu.exchanged(value, 1 << level))
    return value
