"""Eliminations on batches of small matrices. Each is one native loop, whose steps rewrite the matrix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from firebrick.graph import Axis, DType, Shape, Size, sizes
from firebrick.ops.creation import full
from firebrick.ops.joining import cat
from firebrick.ops.views import narrow, select
from firebrick.tensor import Expr, Tensor, apply, as_expr, choose, compute, lookup, recur, reduce, where


class Elimination(NamedTuple):
    solution: Tensor
    sign: Tensor  # of the determinant
    pivots: Tensor  # their magnitudes
    info: Tensor  # LAPACK's: 0, or one more than the step that failed


def _at(x: Tensor, at: Shape, row: Size, column: Size) -> Expr:
    """An element of the matrix that `at` lies in."""
    return x[(*at[:-2], row, column)]


def _last(
    steps: Size, initial: Sequence[Tensor], update: Callable[[Axis, list[Tensor]], Sequence[Tensor]]
) -> list[Tensor]:
    return [select(history, 0, steps) for history in recur(steps, initial, update)]


def _noted(info: Tensor, failed: Callable[[Shape], Expr], step: Size) -> Tensor:
    return compute(
        info.shape, lambda at: where(info[at].eq(0) & failed(at), as_expr(step + 1, info.dtype), info[at])
    )


def _pivot_rows(work: Tensor, k: Size) -> Tensor:
    """The first row from `k` on with the largest entry in column `k`."""
    *batch, n, _ = work.shape

    def row(at: Shape) -> Expr:
        def weight(i: Size) -> Expr:
            return choose(i >= k, abs(work[(*at, i, k)]), -1)

        best = reduce("maximum", (n,), lambda i: weight(i[0]))
        first = reduce("minimum", (n,), lambda i: where(weight(i[0]).eq(best), as_expr(i[0], DType.int64), n))
        return where(best > 0, first, k)

    return compute(batch, row)


def gauss_jordan(a: Tensor, b: Tensor) -> Elimination:
    """Solves `a @ x = b` with partial pivoting. Both have the same batch dimensions."""
    batch, n = a.shape[:-2], a.shape[-1]

    def step(k: Axis, states: list[Tensor]) -> list[Tensor]:
        work, sign, pivots, info = states
        chosen = _pivot_rows(work, k)
        top = compute(
            (*batch, work.shape[-1]),
            lambda at: work[(*at[:-1], lookup(chosen[at[:-1]], n, "a pivot"), at[-1])],
        )

        def pivot(at: Shape) -> Expr:
            return top[(*at, k)]

        def eliminated(at: Shape) -> Expr:
            matrix, (i, j) = at[:-2], at[-2:]

            def exchanged(column: Size) -> Expr:
                return where(chosen[matrix].eq(i), _at(work, at, k, column), _at(work, at, i, column))

            lead = top[(*matrix, j)]
            # A multiplier of exactly 1 or 2 cancels a repeated row exactly, so it is seen to be singular.
            ratio = where(pivot(matrix).eq(0), 0, exchanged(k) / pivot(matrix))
            return choose(sizes.equal(i, k), lead / pivot(matrix), exchanged(j) - ratio * lead)

        def signed(at: Shape) -> Expr:
            return where(chosen[at].ne(k) ^ (pivot(at) < 0), -sign[at], sign[at])

        return [
            compute(work.shape, eliminated),
            compute(batch, signed),
            compute(pivots.shape, lambda at: choose(sizes.equal(at[-1], k), abs(pivot(at[:-1])), pivots[at])),
            _noted(info, lambda at: pivot(at).eq(0), k),
        ]

    initial = (
        cat([a, b], -1),
        full(batch, 1, a.dtype),
        full((*batch, n), 1, a.dtype),
        full(batch, 0, DType.int32),
    )
    work, *rest = _last(n, initial, step)
    return Elimination(narrow(work, work.rank - 1, n, b.shape[-1]), *rest)


def cholesky(a: Tensor) -> tuple[Tensor, Tensor]:
    """The lower factor, from the lower triangle, and LAPACK's `info`."""

    def step(k: Axis, states: list[Tensor]) -> list[Tensor]:
        work, info = states
        column = compute(a.shape[:-1], lambda at: work[(*at, k)] / apply("sqrt", work[(*at[:-1], k, k)]))

        def updated(at: Shape) -> Expr:
            left, right = column[at[:-1]], column[(*at[:-2], at[-1])]
            value = choose(at[-1] > k, work[at] - left * right, choose(at[-1] < k, work[at], left))
            return choose(at[-2] >= at[-1], value, 0)

        return [compute(a.shape, updated), _noted(info, lambda at: ~(work[(*at, k, k)] > 0), k)]

    factor, info = _last(a.shape[-1], [a, full(a.shape[:-2], 0, DType.int32)], step)
    return factor, info


def substitute(a: Tensor, b: Tensor, upper: bool, unit_diagonal: bool = False) -> Tensor:
    """Solves `a @ x = b`, reading one triangle of `a`. Both have the same batch dimensions."""
    n = a.shape[-1]

    def step(count: Axis, states: list[Tensor]) -> list[Tensor]:
        (x,), k = states, n - 1 - count if upper else count

        def updated(at: Shape) -> Expr:
            i, j = at[-2:]
            solved = _at(x, at, k, j) if unit_diagonal else _at(x, at, k, j) / _at(a, at, k, k)
            rest = choose(i < k if upper else i > k, x[at] - _at(a, at, i, k) * solved, x[at])
            return choose(sizes.equal(i, k), solved, rest)

        return [compute(b.shape, updated)]

    return _last(n, [b], step)[0]
