"""Matrix products, and attention."""

from __future__ import annotations

import math

from firebrick.graph import DType, Shape, Size, reals, sizes
from firebrick.ops.promotion import cast, number_type, times, widened
from firebrick.ops.reductions import total
from firebrick.ops.registry import Scalar, Unsupported, operator
from firebrick.ops.shapes import broadcast, broadcast_shape, conform, replaced, require_rank
from firebrick.ops.views import expand, reshape, transpose, unsqueeze
from firebrick.tensor import Expr, Tensor, compute, constant, reduce, require, where
from firebrick.tensor.forms import Attention, Matmul


def _batched(x: Tensor, batch: Shape) -> Tensor:
    return expand(x, (*batch, *x.shape[-2:]))


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, not yet rounded to a 16-bit type."""
    require(a.rank > 0 and b.rank > 0, "a scalar is no operand for a matrix product")
    require(a.dtype is b.dtype, f"cannot multiply matrices of {a.dtype} and {b.dtype}")
    dtype, depth = number_type(a).computed_as, b.shape[max(b.rank - 2, 0)]
    left, right = cast(conform(a, (*a.shape[:-1], depth)), dtype), cast(b, dtype)
    if b.rank == 1:
        return compute(a.shape[:-1], lambda at: reduce("add", [depth], lambda k: left[(*at, *k)] * right[k]))
    if b.rank > 2:
        if a.rank == 1:
            return reshape(product(unsqueeze(left, 0), right), replaced(b.shape, b.rank - 2))
        batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
        left, right = _batched(left, batch), _batched(right, batch)
    shape = (*left.shape[:-1], right.shape[-1])
    if dtype.is_float and depth != 0:
        return Tensor(shape, dtype, Matmul(left, right))

    def term(at: Shape, k: Shape) -> Expr:
        return left[(*at[:-1], *k)] * right[(*at[: right.rank - 2], *k, at[-1])]

    return compute(shape, lambda at: reduce("add", [depth], lambda k: term(at, k)))


def _biased(x: Tensor, bias: Tensor | None, dtype: DType, alpha: Scalar = 1, beta: Scalar = 1) -> Tensor:
    """`alpha * x + beta * bias`. With a `beta` of zero, not even NaN in the bias counts."""
    if bias is None and alpha == 1:
        return cast(x, dtype)

    def element(at: Shape) -> Expr:
        result = times(x[at], alpha)
        if bias is not None and beta != 0:
            offset = broadcast(bias, x.shape)(at).to(x.dtype)
            result = result + times(offset, beta)
        return result.to(dtype)

    return compute(x.shape, element)


@operator("aten.matmul")
def matmul(x: Tensor, other: Tensor) -> Tensor:
    return cast(product(x, other), x.dtype)


@operator("aten.mm", "aten.bmm")
def mm(x: Tensor, mat2: Tensor) -> Tensor:
    return matmul(x, mat2)


@operator("aten.mv")
def mv(x: Tensor, vec: Tensor) -> Tensor:
    return matmul(x, vec)


@operator("aten.dot")
def dot(x: Tensor, tensor: Tensor) -> Tensor:
    return matmul(x, tensor)


@operator("aten.linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    require_rank(weight, 1, 2)
    return _biased(product(x, transpose(weight, 0, -1)), bias, x.dtype)


@operator("aten.addmm")
def addmm(x: Tensor, mat1: Tensor, mat2: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    return _biased(product(mat1, mat2), x, mat1.dtype, alpha, beta)


@operator("aten.addmv")
def addmv(x: Tensor, mat: Tensor, vec: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    return addmm(x, mat, vec, beta, alpha)


@operator("aten.baddbmm")
def baddbmm(x: Tensor, batch1: Tensor, batch2: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    return addmm(x, batch1, batch2, beta, alpha)


@operator("aten.addbmm")
def addbmm(x: Tensor, batch1: Tensor, batch2: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    products = product(batch1, batch2)
    return _biased(total(products, "add", 0, dtype=products.dtype), x, batch1.dtype, alpha, beta)


@operator("aten.bilinear")
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    outputs, left, right = weight.shape
    batch, second = input1.shape[:-1], conform(input2, (*input1.shape[:-1], right))
    halfway = product(input1, reshape(transpose(weight, 0, 1), (left, outputs * right)))
    result = product(reshape(halfway, (*batch, outputs, right)), unsqueeze(cast(second, halfway.dtype), -1))
    return _biased(reshape(result, (*batch, outputs)), bias, input1.dtype)


def _shared_heads(x: Tensor, heads: Size) -> Tensor:
    """Keys or values with each head repeated for the group of query heads that shares it."""
    d = x.rank - 3
    group = heads // x.shape[d]
    require(sizes.equal(group * x.shape[d], heads), f"{heads} heads cannot share {x.shape[d]}")
    return compute(replaced(x.shape, d, heads), lambda at: x[replaced(at, d, at[d] // group)])


def _additive(mask: Tensor, dtype: DType) -> Tensor:
    if mask.dtype is not DType.bool:
        return cast(mask, dtype)
    return compute(mask.shape, lambda at: where(mask[at], constant(0, dtype), -math.inf))


@operator("aten.scaled_dot_product_attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: Scalar | None,
    enable_gqa: bool = False,
) -> Tensor:
    if dropout_p:
        raise Unsupported("attention with dropout is random")
    require(min(query.rank, key.rank, value.rank) >= 2 + enable_gqa, "attention needs more dimensions")
    require(query.dtype is key.dtype is value.dtype, "query, key and value must have one type")
    q, k, v = widened(query), widened(key), widened(value)
    if enable_gqa:
        k, v = _shared_heads(k, q.shape[-3]), _shared_heads(v, q.shape[-3])
    (length, depth), keys = q.shape[-2:], k.shape[-2]
    k, v = conform(k, (*k.shape[:-1], depth)), conform(v, replaced(v.shape, v.rank - 2, keys))
    factor = reals.real("div", 1, reals.real("sqrt", depth)) if scale is None else scale
    scaled = compute(q.shape, lambda at: q[at] * factor)
    batch = broadcast_shape(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    bias = attn_mask and expand(_additive(attn_mask, q.dtype), (*batch, length, keys))
    form = Attention(_batched(scaled, batch), _batched(k, batch), _batched(v, batch), bias, is_causal)
    return cast(Tensor((*batch, length, v.shape[-1]), q.dtype, form), query.dtype)
