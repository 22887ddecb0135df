"""Activation functions, each as one map, rounded once."""

from __future__ import annotations

import math
from typing import Literal

from firebrick.ops.promotion import float_type, number_type, pointwise, times
from firebrick.ops.registry import Scalar, Unsupported, operator
from firebrick.ops.shapes import axis
from firebrick.ops.unary import Unary, clamped, exp, expm1, log1p
from firebrick.ops.views import narrow
from firebrick.tensor import Expr, Tensor, apply, as_expr, require, where


def _activate(x: Tensor, function: Unary) -> Tensor:
    return pointwise(function, x, rule=float_type)


@operator("aten.relu")
def relu(x: Tensor) -> Tensor:
    return pointwise(lambda v: apply("maximum", v, 0), x, rule=number_type)


@operator("aten.hardtanh")
@operator("aten.relu6", min_val=0, max_val=6)
def hardtanh(x: Tensor, min_val: Scalar, max_val: Scalar) -> Tensor:
    return pointwise(lambda v: clamped(v, min_val, max_val), x, rule=number_type)


@operator("aten.threshold")
def threshold(x: Tensor, threshold: Scalar, value: Scalar) -> Tensor:
    def replaced(v: Expr) -> Expr:
        return where(v <= as_expr(threshold, v.dtype), as_expr(value, v.dtype), v)

    return pointwise(replaced, x, rule=number_type)


@operator("aten.leaky_relu")
def leaky_relu(x: Tensor, negative_slope: Scalar) -> Tensor:
    return _activate(x, lambda v: where(v > 0, v, times(v, negative_slope)))


@operator("aten.rrelu_with_noise_functional")
def rrelu(
    x: Tensor, noise: Tensor, lower: float, upper: float, training: bool, generator: None
) -> tuple[Tensor, Tensor]:
    if training:
        raise Unsupported("in training, the slopes are random")
    return leaky_relu(x, (lower + upper) / 2), noise


@operator("aten._prelu_kernel")
def prelu(x: Tensor, weight: Tensor) -> Tensor:
    return pointwise(lambda v, slope: where(v > 0, v, v * slope), x, weight, rule=float_type)


@operator("aten.elu")
def elu(x: Tensor, alpha: Scalar, scale: float, input_scale: float) -> Tensor:
    def scaled(v: Expr) -> Expr:
        return times(where(v > 0, v, times(expm1(times(v, input_scale)), alpha)), scale)

    return _activate(x, scaled)


@operator("aten.celu")
def celu(x: Tensor, alpha: float) -> Tensor:
    return elu(x, alpha, 1, 1 / alpha)


@operator("aten.gelu")
def gelu(x: Tensor, approximate: Literal["none", "tanh"]) -> Tensor:
    if approximate == "none":
        return _activate(x, lambda v: v * apply("fma", apply("erf", v * math.sqrt(0.5)), 0.5, 0.5))
    # (1 + tanh(u)) / 2 is sigmoid(2u).
    slope = 2 * math.sqrt(2 / math.pi)
    return _activate(x, lambda v: v * apply("sigmoid", v * apply("fma", v * v, 0.044715 * slope, slope)))


@operator("aten.silu")
def silu(x: Tensor) -> Tensor:
    return _activate(x, lambda v: v * apply("sigmoid", v))


@operator("aten.mish")
def mish(x: Tensor) -> Tensor:
    def gated(v: Expr) -> Expr:
        # tanh(log(1 + e)) is n / (n + 2), where n = e * (e + 2). It has reached 1 long before e overflows.
        e = exp(apply("minimum", v, 20))
        n = e * (e + 2)
        return v * (n / (n + 2))

    return _activate(x, gated)


@operator("aten.hardsigmoid")
def hardsigmoid(x: Tensor) -> Tensor:
    return _activate(x, lambda v: clamped(v + 3, 0, 6) * (1 / 6))


@operator("aten.hardswish")
def hardswish(x: Tensor) -> Tensor:
    return _activate(x, lambda v: v * (clamped(v + 3, 0, 6) * (1 / 6)))


@operator("aten.softplus")
def softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    return _activate(
        x, lambda v: where(times(v, beta) > threshold, v, times(log1p(exp(times(v, beta))), 1 / beta))
    )


@operator("aten.log_sigmoid")
def log_sigmoid(x: Tensor) -> Tensor:
    return _activate(x, lambda v: apply("minimum", v, 0) - log1p(exp(-abs(v))))


@operator("aten.hardshrink")
def hardshrink(x: Tensor, lambd: float) -> Tensor:
    return _activate(x, lambda v: where(abs(v) <= lambd, 0, v))


@operator("aten.softshrink")
def softshrink(x: Tensor, lambd: float) -> Tensor:
    return _activate(x, lambda v: v - clamped(v, -lambd, lambd))


@operator("aten.glu")
def glu(x: Tensor, dim: int) -> Tensor:
    d = axis(dim, x.rank)
    half = x.shape[d] // 2
    require(x.shape[d] <= 2 * half, f"dimension {dim} of the shape {x.shape} must be even")
    halves = narrow(x, d, 0, half), narrow(x, d, half, half)
    return pointwise(lambda value, gate: value * apply("sigmoid", gate), *halves, rule=float_type)
