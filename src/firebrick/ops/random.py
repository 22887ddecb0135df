"""Random operators. An element's draw is a hash of its position and of a seed that is new in every call.

So there is no generator whose state threads could race on, and a draw may be computed twice or in any order.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from firebrick.graph import DType, Shape, Size, sizes
from firebrick.ops.creation import full
from firebrick.ops.promotion import cast, elementwise, float_type, pointwise, widened
from firebrick.ops.recorder import recorder
from firebrick.ops.reductions import scan
from firebrick.ops.registry import Scalar, Value, operator
from firebrick.ops.shapes import broadcast_shape, require_rank, valid_shape
from firebrick.ops.sorting import sort, topk
from firebrick.ops.views import expand
from firebrick.tensor import Expr, Tensor, apply, as_expr, compute, ensure, reduce, require, where
from firebrick.tensor.context import current_origin

_PRECISION = {DType.bfloat16: 8, DType.float16: 11, DType.float32: 24, DType.float64: 53}


def _bits(shape: Shape) -> Tensor:
    """64 random bits for each element, by SplitMix64."""
    seed = recorder().seed().bitcast(DType.uint64)

    def element(at: Shape) -> Expr:
        z = seed + as_expr(sizes.flatten(at, shape), DType.uint64) * 0x9E3779B97F4A7C15
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            z = (z ^ apply("shift_right", z, shift)) * multiplier
        return z ^ apply("shift_right", z, 31)

    return compute(valid_shape(shape), element)


def _unit(shape: Shape, dtype: DType) -> Tensor:
    """Uniform in [0, 1), on a grid that the type holds exactly."""
    require(dtype.is_float, f"the values must be floats, not {dtype}")
    bits, precision = _bits(shape), _PRECISION[dtype]
    whole = DType.int64 if dtype is DType.float64 else DType.int32

    def element(at: Shape) -> Expr:
        steps = apply("shift_right", bits[at], 64 - precision).to(whole)
        return (steps.to(dtype.computed_as) * 2.0**-precision).to(dtype)

    return compute(shape, element)


def _drawn(x: Tensor, quantile: Callable[..., Expr], *parameters: Value) -> Tensor:
    """A tensor like `x`, from a uniform draw in (0, 1) and some parameters."""
    wide = DType.float32 if x.dtype.computed_as is DType.float32 else DType.float64
    unit = pointwise(lambda u: apply("maximum", u, 2.0 ** -(_PRECISION[wide] + 1)), _unit(x.shape, wide))
    operands = [unit, *(expand(p, x.shape) if isinstance(p, Tensor) else p for p in parameters)]
    return cast(elementwise(quantile, operands, [wide] * len(operands)), x.dtype)


def _like(x: Tensor | None, size: Shape | None, dtype: DType | None) -> Tensor:
    """The shape and the type of a result, from the arguments of a maker or of its `_like` twin."""
    return full(x.shape if x else size or (), 0.0, dtype or (x.dtype if x else None))


@operator("aten.rand", "aten.rand_like")
def rand(x: Tensor | None = None, size: Shape | None = None, dtype: DType | None = None) -> Tensor:
    like = _like(x, size, dtype)
    return _unit(like.shape, like.dtype)


@operator("aten.uniform")
def uniform(x: Tensor, to: Scalar, generator: None = None, **named: Any) -> Tensor:
    spread = pointwise(lambda u, a, b: a + u * (b - a), _unit(x.shape, x.dtype), named["from"], to)
    # Rounding can reach the upper end, which is excluded.
    return pointwise(lambda value, a, b: where(value < b, value, a), spread, named["from"], to)


@operator("aten.randn", "aten.randn_like", "aten.normal_functional", "aten.normal.float_float")
def normal(
    x: Tensor | None = None,
    size: Shape | None = None,
    mean: Value = 0.0,
    std: Value = 1.0,
    dtype: DType | None = None,
    generator: None = None,
) -> Tensor:
    def box_muller(u: Expr, turn: Expr, centre: Expr, scale: Expr) -> Expr:
        return centre + scale * apply("sqrt", -2 * apply("log", u)) * apply("cos", turn * math.tau)

    like = _like(x, size, dtype)
    return _drawn(like, box_muller, _unit(like.shape, like.dtype.computed_as), mean, std)


@operator("aten.normal.Tensor_float", "aten.normal.float_Tensor", "aten.normal.Tensor_Tensor")
def normal_around(mean: Value, std: Value, generator: None = None) -> Tensor:
    shape = broadcast_shape(*(value.shape for value in (mean, std) if isinstance(value, Tensor)))
    return normal(size=shape, mean=mean, std=std, dtype=float_type(mean, std))


@operator("aten.log_normal")
def log_normal(x: Tensor, mean: Scalar, std: Scalar, generator: None = None) -> Tensor:
    return cast(pointwise(lambda z: apply("exp", z), normal(widened(x), mean=mean, std=std)), x.dtype)


@operator("aten.exponential")
def exponential(x: Tensor, lambd: Scalar, generator: None = None) -> Tensor:
    return _drawn(x, lambda u, rate: -apply("log", u) / rate, lambd)


@operator("aten.cauchy")
def cauchy(x: Tensor, median: Scalar, sigma: Scalar, generator: None = None) -> Tensor:
    return _drawn(
        x, lambda u, centre, scale: centre + scale * apply("tan", (u - 0.5) * math.pi), median, sigma
    )


@operator("aten.geometric")
def geometric(x: Tensor, p: Scalar, generator: None = None) -> Tensor:
    return _drawn(x, lambda u, chance: apply("floor", apply("log", u) / apply("log1p", -chance)) + 1, p)


@operator("aten.bernoulli", "aten.bernoulli.p", "aten.bernoulli.Tensor")
def bernoulli(x: Tensor, p: Value | None = None, generator: None = None) -> Tensor:
    return _drawn(x, Expr.__lt__, x if p is None else p)


@operator("aten.native_dropout")
def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x, full(x.shape, True)
    kept = bernoulli(x, 1 - p)
    return pointwise(lambda a, k: a * k * (1 / (1 - p) if p < 1 else 0), x, kept), cast(kept, DType.bool)


@operator("aten.randint", "aten.randint.low", "aten.randint_like", "aten.randint_like.low_dtype")
def randint(
    high: Size, low: Size = 0, x: Tensor | None = None, size: Shape | None = None, dtype: DType | None = None
) -> Tensor:
    require(low < high, f"there is no integer from {low} up to {high}")
    like = _like(x, size, dtype or (None if x else DType.int64))
    bits, span = _bits(like.shape), as_expr(high - low, DType.uint64)
    return compute(
        like.shape, lambda at: ((bits[at] - bits[at] / span * span).to(DType.int64) + low).to(like.dtype)
    )


@operator("aten.randperm")
def randperm(n: Size, dtype: DType | None = None) -> Tensor:
    return cast(sort(cast(_bits((n,)), DType.int64), 0, descending=False)[1], dtype or DType.int64)


@operator("aten.multinomial")
def multinomial(x: Tensor, num_samples: Size, replacement: bool, generator: None = None) -> Tensor:
    require_rank(x, 1, 2)
    require(x.shape[-1] > 0, "there is nothing to draw from")
    weights, count = cast(widened(x), DType.float64), x.shape[-1]
    shape = valid_shape((*x.shape[:-1], num_samples))
    running = scan(weights, x.rank - 1, "add")

    def over_row(at: Shape, combine: Any, element: Callable[[Shape], Expr]) -> Expr:
        return reduce(combine, (count,), lambda j: element((*at[:-1], *j)))

    if replacement or num_samples == 1:
        unit = _unit(shape, DType.float64)
        marks = compute(shape, lambda at: unit[at] * running[(*at[:-1], count - 1)])
        picks = compute(
            shape, lambda at: over_row(at, "add", lambda j: (running[j] <= marks[at]).to(DType.int64))
        )
    else:  # a race of exponential clocks
        picks = topk(
            pointwise(Expr.__truediv__, weights, exponential(weights, 1)), num_samples, -1, True, True
        )[1]

    def is_distribution(at: Shape) -> Expr:
        total = running[(*at, count - 1)]
        return (over_row((*at, 0), "minimum", weights.__getitem__) >= 0) & (total > 0) & (total < math.inf)

    valid = compute(shape[:-1], is_distribution)
    message = f"{current_origin()}: the weights must be finite and not negative, and not all zero"
    return compute(shape, lambda at: ensure(valid[at[:-1]], message, picks[at]))
