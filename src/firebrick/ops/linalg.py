"""Small dense linear algebra, as filters and controllers use it."""

from __future__ import annotations

import math

from firebrick.graph import DType, sizes
from firebrick.ops import elimination
from firebrick.ops.creation import eye, full
from firebrick.ops.elimination import Elimination, gauss_jordan, substitute
from firebrick.ops.registry import Unsupported, operator
from firebrick.ops.shapes import broadcast_shape, conform
from firebrick.ops.views import expand, select, transpose, unsqueeze
from firebrick.tensor import Tensor, apply, choose, compute, ensure, reduce, require, where
from firebrick.tensor.context import current_origin

# The most rows of a matrix that is eliminated here. Larger ones want LAPACK's blocked algorithms.
MAX_ORDER = 128


def _square(a: Tensor) -> Tensor:
    require(a.rank >= 2, f"the shape {a.shape} is not that of a matrix")
    if a.dtype not in (DType.float32, DType.float64) or sizes.high(a.shape[-1]) > MAX_ORDER:
        raise Unsupported(f"only matrices of float32 or float64 with up to {MAX_ORDER} rows are lowered")
    return conform(a, (*a.shape[:-1], a.shape[-2]))


def _system(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Both sides of `a @ x = b`, with the same batch dimensions."""
    a = _square(a)
    require(b.rank >= 2 and b.dtype is a.dtype, f"the right side must be a matrix of {a.dtype}")
    batch, sides = broadcast_shape(a.shape[:-2], b.shape[:-2]), (a.shape[-1], b.shape[-1])
    return expand(a, (*batch, *a.shape[-2:])), expand(conform(b, (*b.shape[:-2], *sides)), (*batch, *sides))


def _transposed(x: Tensor, flip: bool = True) -> Tensor:
    return transpose(x, -1, -2) if flip else x


def _vouched(x: Tensor, info: Tensor, failure: str) -> Tensor:
    """`x`, in a form that fails the call unless `info` is zero."""
    message = f"{current_origin()}: {failure}"
    return compute(x.shape, lambda at: ensure(info[at[: info.rank]].eq(0), message, x[at]))


def _solved(a: Tensor, b: Tensor, check_errors: bool) -> tuple[Tensor, Tensor]:
    solution, _, _, info = gauss_jordan(*_system(a, b))
    return _vouched(solution, info, "the matrix is singular") if check_errors else solution, info


@operator("aten.linalg_solve_ex")
def solve_and_report(A: Tensor, B: Tensor, left: bool, check_errors: bool) -> tuple[Tensor, Tensor]:
    vector = B.rank == 1
    if B.rank == A.rank - 1 and not vector:  # a batch of vectors, if it has just the shape for that
        same = sizes.product(map(sizes.equal, B.shape, A.shape))
        vector = sizes.typical(same) == 1
        require(same if vector else 1 - same, "the right side must be vectors in every call, or in none")
    b = unsqueeze(B, -1) if vector else B
    x, info = _solved(_transposed(A, not left), _transposed(b, not left), check_errors)
    # Torch reports on each matrix once, however often it is broadcast.
    extra = info.rank + 2 - A.rank
    report = compute(A.shape[:-2], lambda at: choose(info.numel > 0, info[(0,) * extra + at], 0))
    return select(x, -1, 0) if vector else _transposed(x, not left), report


@operator("aten.linalg_solve")
def solve(A: Tensor, B: Tensor, left: bool) -> Tensor:
    return solve_and_report(A, B, left, check_errors=True)[0]


@operator("aten.linalg_inv_ex")
def invert_and_report(A: Tensor, check_errors: bool) -> tuple[Tensor, Tensor]:
    return _solved(A, eye(_square(A).shape[-1], dtype=A.dtype), check_errors)


@operator("aten.linalg_inv")
def invert(A: Tensor) -> Tensor:
    return invert_and_report(A, check_errors=True)[0]


def _eliminated(a: Tensor) -> Elimination:
    return gauss_jordan(_square(a), full((*a.shape[:-1], 0), 0, a.dtype))


@operator("aten.linalg_det")
def determinant(A: Tensor) -> Tensor:
    _, sign, pivots, _ = _eliminated(A)
    return compute(
        sign.shape, lambda at: sign[at] * reduce("mul", pivots.shape[-1:], lambda k: pivots[at + k])
    )


@operator("aten.linalg_slogdet")
def sign_and_log_determinant(A: Tensor) -> tuple[Tensor, Tensor]:
    _, sign, pivots, info = _eliminated(A)
    size = compute(
        sign.shape, lambda at: reduce("add", pivots.shape[-1:], lambda k: apply("log", pivots[at + k]))
    )
    return compute(sign.shape, lambda at: where(info[at].eq(0), sign[at], 0)), size


@operator("aten.logdet")
def log_determinant(x: Tensor) -> Tensor:
    sign, size = sign_and_log_determinant(x)
    return compute(sign.shape, lambda at: where(sign[at] < 0, math.nan, size[at]))


@operator("aten.linalg_cholesky_ex")
def cholesky_and_report(x: Tensor, upper: bool, check_errors: bool) -> tuple[Tensor, Tensor]:
    factor, info = elimination.cholesky(_transposed(_square(x), upper))
    checked = _vouched(factor, info, "the matrix is not positive definite") if check_errors else factor
    return _transposed(checked, upper), info


@operator("aten.linalg_cholesky")
def cholesky(x: Tensor, upper: bool) -> Tensor:
    return cholesky_and_report(x, upper, check_errors=True)[0]


@operator("aten.cholesky_solve")
def cholesky_solve(x: Tensor, input2: Tensor, upper: bool) -> Tensor:
    lower, b = _system(_transposed(input2, upper), x)
    return substitute(_transposed(lower), substitute(lower, b, upper=False), upper=True)


@operator("aten.cholesky_inverse")
def cholesky_inverse(x: Tensor, upper: bool) -> Tensor:
    return cholesky_solve(eye(_square(x).shape[-1], dtype=x.dtype), x, upper)


@operator("aten.linalg_solve_triangular")
def solve_triangular(x: Tensor, B: Tensor, upper: bool, left: bool, unitriangular: bool) -> Tensor:
    system = _system(_transposed(x, not left), _transposed(B, not left))
    return _transposed(substitute(*system, upper == left, unitriangular), not left)
