"""Matmul, convolution and attention: as reductions when they are small, or else by torch's libraries."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from firebrick.cuda.machine import LIBRARY_MULTIPLICATIONS, STREAMED_ROWS
from firebrick.graph import Axis, DType, Shape, Size, sizes
from firebrick.graph.terms import walk
from firebrick.plan import Routine
from firebrick.plan.plain import attention_by_rows
from firebrick.tensor import Expr, Tensor, choose, compute, constant, reduce
from firebrick.tensor.expr import new_axes
from firebrick.tensor.forms import Attention, Convolution, History, Map, Matmul


@dataclass(frozen=True)
class Strided:
    """A view of a tensor that is stored in row-major order."""

    source: Tensor
    shape: Shape
    strides: Shape
    offset: Size = 0


@dataclass(frozen=True, eq=False)
class LibraryCall(Routine):
    """A function of `libraries`, which returns its result in memory of its own."""

    has_epilogue: ClassVar[bool] = False

    function: str
    views: tuple[Strided, ...]
    options: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def operands(self) -> tuple[Tensor, ...]:
        return tuple(view.source for view in self.views)

    @property
    def packed(self) -> tuple[Tensor, ...]:
        return self.operands

    def __str__(self) -> str:
        return f"library {self.function}"


def _is_large(tensor: Tensor, depth: Size) -> bool:
    """What is computed at load is not worth a library's call."""
    count = tensor.numel * depth
    return not tensor.is_constant and (
        sizes.typical(count) > LIBRARY_MULTIPLICATIONS or sizes.largest(count) > 8 * LIBRARY_MULTIPLICATIONS
    )


def _dense(x: Tensor, dtype: DType, order: tuple[int, ...] | None = None) -> Strided:
    """A copy in this type, with its dimensions in this order in memory."""
    order = order or tuple(range(x.rank))
    places = [order.index(d) for d in range(x.rank)]
    stored = compute([x.shape[d] for d in order], lambda at: x[[at[p] for p in places]].to(dtype))
    strides = sizes.strides(stored.shape)
    return Strided(stored, x.shape, tuple(strides[p] for p in places))


def _in_place(x: Tensor) -> Strided:
    """Looks through transposes, slices and broadcasts, which a matmul takes as they are."""
    axes, index = new_axes(x.shape)
    source = x
    while isinstance(source.form, Map) and source.form.body.op == "read":
        element = source.form.at(index)
        source, index = element.args[0], element.args[1:]
    offset, strides = sizes.flatten(index, source.shape), []
    for axis in axes:
        stride, offset = sizes.split(offset, axis)
        strides.append(stride)
    parts = (offset, *strides)
    uneven = any(isinstance(term, Axis) or term.op == "lookup" for term in walk(*parts))
    if uneven or min(map(sizes.low, parts)) < 0 or isinstance(source.form, History):
        return _dense(x, x.dtype)
    return Strided(source, x.shape, tuple(strides), offset)


def matmul(tensor: Tensor, form: Matmul, halves: bool) -> Tensor:
    left, right, shape = form.left, form.right, tensor.shape
    batch, depth = right.rank - 2, right.shape[-2]
    if sizes.high(sizes.product(shape[batch:-1])) <= STREAMED_ROWS or not _is_large(tensor, depth):
        return compute(
            shape,
            lambda at: reduce(
                "add", (depth,), lambda k: left[at[:-1] + k] * right[(*at[:batch], *k, at[-1])]
            ),
        )
    if not halves or tensor.dtype is not DType.float32:
        return Tensor(shape, tensor.dtype, LibraryCall("matmul", (_in_place(left), _in_place(right))))
    views = (_dense(left, DType.float16), _dense(right, DType.float16))
    product = Tensor(shape, DType.float16, LibraryCall("matmul", views))
    return compute(shape, lambda at: product[at].to(tensor.dtype))


def convolution(tensor: Tensor, form: Convolution, halves: bool) -> Tensor:
    image, filters, shape = form.image, form.filters, tensor.shape
    total, channels, *taps = filters.shape
    depthwise = channels == 1 and form.groups > 1
    if depthwise or not 1 <= len(taps) <= 3 or not _is_large(tensor, sizes.product(filters.shape[1:])):
        return compute(shape, lambda at: reduce("add", (channels, *taps), lambda r: _tap(form, at, r)))
    # Libraries pad both ends alike, and derive the result's size from that.
    padding, reaches = form.padding, [d * (k - 1) + 1 for d, k in zip(form.dilation, taps)]
    geometry = zip(image.shape[2:], padding, reaches, form.stride, shape[2:])
    if not all(p >= 0 and (n + 2 * p - reach) // s + 1 == out for n, p, reach, s, out in geometry):
        space = [(out - 1) * s + reach for out, s, reach in zip(shape[2:], form.stride, reaches)]
        image, padding = compute((*image.shape[:2], *space), lambda at: _padded(form, at)), (0,) * len(taps)
    dtype = DType.float16 if halves and tensor.dtype is DType.float32 else tensor.dtype
    # Tensor cores want channels last.
    order = (0, *range(2, tensor.rank), 1) if dtype.is_half and len(taps) > 1 else tuple(range(tensor.rank))
    options = {"stride": form.stride, "padding": padding, "dilation": form.dilation, "groups": form.groups}
    views = (_dense(image, dtype, order), _dense(filters, dtype, order))
    routine = LibraryCall("convolution", views, options | {"order": order})
    result = Tensor(tuple((shape[0], total, *shape[2:])[d] for d in order), dtype, routine)
    return compute(shape, lambda at: result[[at[d] for d in order]].to(tensor.dtype))


def _padded(form: Convolution, at: Shape) -> Expr:
    pixel = [i - p for i, p in zip(at[2:], form.padding)]
    inside = sizes.product(map(sizes.within, pixel, form.image.shape[2:]))
    return choose(inside, form.image[(*at[:2], *pixel)], 0)


def _tap(form: Convolution, at: Shape, tap: Shape) -> Expr:
    total, channels = form.filters.shape[:2]
    channel = at[1] // (total // form.groups) * channels + tap[0]
    pixel = (i * s + t * d for i, s, t, d in zip(at[2:], form.stride, tap[1:], form.dilation))
    return _padded(form, (at[0], channel, *pixel)) * form.filters[(at[1], *tap)]


def attention(tensor: Tensor, form: Attention) -> Tensor:
    """In the operands' own type, since masks hold numbers that 16 bits cannot."""
    *batch, length, _ = tensor.shape
    count, bias = form.key.shape[-2], form.bias
    if sizes.high(length) <= STREAMED_ROWS or not _is_large(tensor, count):
        return attention_by_rows(form)
    if bias is not None and form.causal:  # torch takes one or the other
        given = bias
        bias = compute(
            bias.shape, lambda at: choose(at[-1] <= at[-2], given[at], constant(-math.inf, given.dtype))
        )
    # Its fused kernels take exactly two batch dimensions.
    heads = (sizes.product(batch[:-1]), sizes.product(batch[-1:]))
    views = []
    for x in filter(None, (form.query, form.key, form.value, bias)):
        shape = (*heads, *x.shape[-2:])
        views.append(Strided(_dense(x, x.dtype).source, shape, sizes.strides(shape)))
    routine = LibraryCall("attention", tuple(views), {"causal": form.causal and bias is None})
    return Tensor(tensor.shape, tensor.dtype, routine)
