"""Softmax and the normalisation layers. Each statistic is a tensor of its own, computed once per row."""

from __future__ import annotations

import math
from collections.abc import Callable

from firebrick.graph import DType, Shape, Size, sizes
from firebrick.ops.arithmetic import lerp
from firebrick.ops.creation import full
from firebrick.ops.promotion import cast, widened
from firebrick.ops.reductions import Rows
from firebrick.ops.registry import Unsupported, operator
from firebrick.ops.shapes import axis, broadcast, conform
from firebrick.ops.unary import exp, log, sqrt
from firebrick.ops.views import reshape
from firebrick.tensor import Expr, Tensor, apply, compute, require, where


def _exponentials(x: Tensor, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's maximum, the exponentials of the elements less that, and their sum."""
    peak = rows.fold("maximum", lambda at: x[at])
    weights = compute(x.shape, lambda at: exp(x[at] - peak[at]))
    return peak, weights, rows.fold("add", lambda at: weights[at])


@operator("aten._softmax", safe=False)
@operator("aten._safe_softmax", safe=True)
def softmax(
    x: Tensor, dim: int, safe: bool, half_to_float: bool = False, dtype: DType | None = None
) -> Tensor:
    """A safe softmax gives zeros, not NaN, for a row that is masked out entirely."""
    rows, result = Rows.of(x, dim), DType.float32 if half_to_float else dtype or x.dtype
    peak, weights, total = _exponentials(widened(cast(x, result)), rows)
    scale = rows.each(lambda at: 1 / total[at])

    def element(at: Shape) -> Expr:
        share = weights[at] * scale[at]
        return (where(peak[at].eq(-math.inf), 0, share) if safe else share).to(result)

    return compute(x.shape, element)


@operator("aten._log_softmax")
def log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    rows, values = Rows.of(x, dim), widened(x)
    peak, _, total = _exponentials(values, rows)
    offset = rows.each(lambda at: log(total[at]))
    result = DType.float32 if half_to_float else x.dtype
    return compute(x.shape, lambda at: (values[at] - peak[at] - offset[at]).to(result))


def _standardised(x: Tensor, rows: Rows, eps: float) -> tuple[Callable[[Shape], Expr], Tensor, Tensor]:
    """The elements with zero mean and unit variance in each row, the mean, and one over the deviation."""
    values = widened(x)
    mean, variance = rows.moments(values)
    scale = rows.each(lambda at: 1 / sqrt(variance[at] + eps))
    return lambda at: (values[at] - mean[at]) * scale[at], mean, scale


def _affine(value: Expr, weight: Tensor | None, bias: Tensor | None, at: Shape) -> Expr:
    gain, shift = (parameter[at].to(value.dtype) if parameter else None for parameter in (weight, bias))
    if gain is not None and shift is not None:
        return apply("fma", value, gain, shift)
    return value * gain if gain is not None else value if shift is None else value + shift


def _fitted(shape: Shape, *parameters: Tensor | None) -> list[Tensor | None]:
    return [parameter and conform(parameter, shape) for parameter in parameters]


@operator("aten.native_layer_norm")
def layer_norm(
    x: Tensor, normalized_shape: Shape, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, ...]:
    outer = max(x.rank - len(normalized_shape), 0)
    x = conform(x, (*x.shape[:outer], *normalized_shape))
    gain, shift = _fitted(normalized_shape, weight, bias)
    standard, mean, scale = _standardised(x, Rows(x.shape, tuple(range(outer, x.rank))), eps)
    result = compute(x.shape, lambda at: _affine(standard(at), gain, shift, at[outer:]).to(x.dtype))
    return result, *(cast(statistic, (weight or x).dtype) for statistic in (mean, scale))


@operator("aten.native_group_norm")
def group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, N: Size, C: Size, HxW: Size, group: int, eps: float
) -> tuple[Tensor, ...]:
    require(x.rank >= 2 and group > 0, f"the shape {x.shape} cannot be split into {group} groups")
    batch, channels, *space = x.shape
    width = channels // group
    require(sizes.equal(width * group, channels), f"{channels} channels cannot form {group} groups")
    grouped = reshape(x, (batch, group, width, *space))
    gain, shift = _fitted((channels,), weight, bias)
    standard, mean, scale = _standardised(grouped, Rows(grouped.shape, tuple(range(2, grouped.rank))), eps)
    result = compute(
        grouped.shape, lambda at: _affine(standard(at), gain, shift, (at[1] * width + at[2],)).to(x.dtype)
    )
    statistics = (
        cast(reshape(statistic, (batch, group)), (weight or x).dtype) for statistic in (mean, scale)
    )
    return reshape(result, x.shape), *statistics


def _except(x: Tensor, d: int) -> Rows:
    return Rows(x.shape, tuple(other for other in range(x.rank) if other != d))


@operator("aten._native_batch_norm_legit_no_training", training=False)
@operator("aten._native_batch_norm_legit.no_stats", "aten.native_batch_norm")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
) -> tuple[Tensor, ...]:
    values, channels, stored = widened(x), (x.shape[1],), (weight or running_mean or x).dtype
    gain, offset = _fitted(channels, weight, bias)
    if training and not (running_mean or running_var):
        mean, variance = (reshape(moment, channels) for moment in _except(x, 1).moments(values))
    elif not training and running_mean and running_var:
        mean, variance = (cast(conform(t, channels), values.dtype) for t in (running_mean, running_var))
    else:
        raise Unsupported("batch normalisation updates its statistics")
    inverse = compute(channels, lambda c: 1 / sqrt(variance[c] + eps))
    scale = compute(channels, lambda c: _affine(inverse[c], gain, None, c))
    shift = compute(channels, lambda c: _affine(-mean[c] * scale[c], None, offset, c))
    result = compute(x.shape, lambda at: apply("fma", values[at], scale[at[1]], shift[at[1]]).to(x.dtype))
    return result, *(cast(t, stored) if training else full((0,), 0, stored) for t in (mean, inverse))


@operator("aten._native_batch_norm_legit_functional")
def batch_norm_and_update(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, ...]:
    running = running_mean, running_var
    if not training:
        return *batch_norm(x, weight, bias, False, momentum, eps, *running), *running
    moments = (reshape(moment, x.shape[1:2]) for moment in _except(x, 1).moments(widened(x), correction=1))
    updated = (cast(lerp(old, new, momentum), old.dtype) for old, new in zip(running, moments))
    return *batch_norm(x, weight, bias, True, momentum, eps), *updated


@operator("aten._weight_norm_interface")
def weight_norm(v: Tensor, g: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    values = widened(v)
    rows = _except(v, axis(dim, v.rank))
    squares = rows.fold("add", lambda at: values[at] * values[at])
    norms, gain = rows.each(lambda at: sqrt(squares[at])), broadcast(g, squares.shape)
    scale = rows.each(lambda at: gain(at).to(values.dtype) / norms[at])
    return compute(v.shape, lambda at: (values[at] * scale[at]).to(v.dtype)), norms
