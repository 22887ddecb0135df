"""Operators that make a tensor from numbers, or copy one into another type."""

from __future__ import annotations

import math
from typing import Any

from firebrick.graph import DType, Shape, Size, Sym, reals, sizes
from firebrick.ops.promotion import cast, dtype_of, result_type
from firebrick.ops.registry import Known, Scalar, Unsupported, Value, operator
from firebrick.ops.shapes import valid_shape
from firebrick.ops.views import expand, reshape
from firebrick.tensor import Expr, Tensor, apply, as_expr, choose, compute, constant, require


@operator("aten._to_copy")
def to_copy(x: Tensor, dtype: DType | None = None, non_blocking: bool = False) -> Tensor:
    return cast(x, dtype or x.dtype)


@operator("aten.copy")
def copy(x: Tensor, src: Value, non_blocking: bool = False) -> Tensor:
    return expand(cast(as_tensor(src, x.dtype), x.dtype), x.shape)


def as_tensor(value: Value, dtype: DType) -> Tensor:
    return value if isinstance(value, Tensor) else full((), value, dtype)


@operator("aten.full")
def full(size: Shape, fill_value: Scalar, dtype: DType | None = None) -> Tensor:
    return compute(valid_shape(size), lambda _: as_expr(fill_value, dtype or dtype_of(fill_value)))


@operator("aten.full_like")
def full_like(x: Tensor, fill_value: Scalar, dtype: DType | None = None) -> Tensor:
    return full(x.shape, fill_value, dtype or x.dtype)


@operator("aten.new_full")
def new_full(x: Tensor, size: Shape, fill_value: Scalar, dtype: DType | None = None) -> Tensor:
    return full(size, fill_value, dtype or x.dtype)


# What torch leaves uninitialised is zero here, so that no result shows another call's data.
for _name, _value in (("zeros", 0.0), ("ones", 1.0), ("empty", 0.0)):
    operator("aten.empty.memory_format" if _name == "empty" else f"aten.{_name}", fill_value=_value)(full)
    operator(f"aten.{_name}_like", fill_value=_value)(full_like)
    operator(f"aten.new_{_name}", fill_value=_value)(new_full)
operator("aten.zero", fill_value=0)(full_like)


@operator("aten.empty_strided", "aten.empty_permuted", "aten.new_empty_strided")
def empty_with_layout(size: Shape, x: Tensor | None = None, dtype: DType | None = None, **_: Any) -> Tensor:
    return full(size, 0.0, dtype or (x.dtype if x else None))


@operator("aten.fill.Scalar", "aten.fill.Tensor")
def fill(x: Tensor, value: Value) -> Tensor:
    return copy(x, reshape(value, ()) if isinstance(value, Tensor) else value)


@operator("aten.scalar_tensor")
def scalar_tensor(s: Scalar, dtype: DType | None = None) -> Tensor:
    return full((), s, dtype or DType.float32)


@operator("aten.arange", "aten.arange.start", "aten.arange.start_step")
def arange(end: Known, start: Known = 0, step: Known = 1, dtype: DType | None = None) -> Tensor:
    result = dtype or result_type(start, end, step)
    if isinstance(start, int | Sym) and isinstance(end, int | Sym) and isinstance(step, int | Sym):
        first, stride, sign = start, step, sizes.select(step < 0, -1, 1)
        require(sign * step > 0, "the step of a range must not be zero")
        shape = valid_shape([sizes.ceildiv(sign * (end - start), sign * step)])
        return compute(shape, lambda at: as_expr(first + at[0] * stride, result))
    if not result.is_float:
        raise Unsupported(f"a range of {result} must have integer bounds")
    shape = valid_shape([-reals.floor(reals.real("div", reals.real("sub", start, end), step))])
    return compute(shape, lambda at: (as_expr(at[0], DType.float64) * step + start).to(result))


@operator(
    *(f"aten.linspace.{kind}" for kind in ("default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor"))
)
def linspace(start: Value, end: Value, steps: Size, dtype: DType | None = None) -> Tensor:
    result = dtype or DType.float32
    if not result.is_float:
        raise Unsupported(f"evenly spaced values must be floats, not {result}")
    wide = result.computed_as
    first, last = (
        as_expr(reshape(v, ())[()] if isinstance(v, Tensor) else v, result).to(wide) for v in (start, end)
    )
    step = (last - first) / sizes.maximum(steps - 1, 1)

    def element(at: Shape) -> Expr:
        """Counted from the nearer end, so that both ends are exact."""
        rising, falling = apply("fma", step, at[0], first), apply("fma", step, at[0] + 1 - steps, last)
        return choose(at[0] < sizes.maximum(steps // 2, 1), rising, falling).to(result)

    return compute(valid_shape([steps]), element)


@operator("aten.eye", "aten.eye.m")
def eye(n: Size, m: Size | None = None, dtype: DType | None = None) -> Tensor:
    shape = valid_shape([n, n if m is None else m])
    return compute(shape, lambda at: as_expr(sizes.equal(*at), dtype or DType.float32))


@operator("aten.tril", side=1)
@operator("aten.triu", side=-1)
def triangle(x: Tensor, diagonal: Size, side: int) -> Tensor:
    return compute(
        x.shape, lambda at: choose(side * (at[-1] - at[-2] - diagonal) <= 0, x[at], constant(0, x.dtype))
    )


@operator("aten.hann_window", "aten.hann_window.periodic", alpha=0.5, beta=0.5)
@operator(*(f"aten.hamming_window.{kind}" for kind in ("default", "periodic", "periodic_alpha")))
@operator("aten.hamming_window.periodic_alpha_beta")
def cosine_window(
    window_length: Size,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    dtype: DType | None = None,
) -> Tensor:
    def element(at: Shape) -> Expr:
        angle = as_expr(at[0], DType.float64) * (2 * math.pi) / (window_length - (not periodic))
        return choose(window_length > 1, alpha - beta * apply("cos", angle), 1).to(dtype or DType.float32)

    return compute(valid_shape([window_length]), element)
