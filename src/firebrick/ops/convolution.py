"""Convolution, and transposed convolution as ordinary ones over the phases of its result."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from firebrick.graph import Shape, Size, sizes
from firebrick.ops.promotion import cast, widened
from firebrick.ops.registry import operator
from firebrick.ops.shapes import conform, per_axis, replaced, require_rank, static, valid_shape
from firebrick.tensor import Expr, Tensor, choose, compute, constant, require
from firebrick.tensor.forms import Convolution

Ints = tuple[int, ...]


@operator("aten.convolution", "aten._convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Shape,
    groups: int,
    **_backend_hints: Any,
) -> Tensor:
    require_rank(weight, 3, 4, 5)
    require_rank(x, weight.rank)
    require(x.dtype is weight.dtype, f"cannot convolve {x.dtype} with {weight.dtype}")
    shape = tuple(static(n, "the shape of a convolution's filters") for n in weight.shape)
    require(
        min(shape) > 0 and groups > 0 and shape[0] % groups == 0, f"{shape} is not {groups} groups of filters"
    )
    image = widened(conform(x, replaced(x.shape, 1, shape[0] if transposed else shape[1] * groups)))
    filters, rank = widened(conform(weight, shape)), x.rank - 2
    steps, spacing = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    border = per_axis(padding, rank, "padding", 0)
    if transposed:
        extra = valid_shape(output_padding * rank if len(output_padding) == 1 else output_padding)
        require(len(extra) == rank, f"output_padding must have 1 or {rank} values, not {len(extra)}")
        result = _transposed(
            image, filters, list(map(_Spread, shape[2:], steps, spacing, border, extra)), groups
        )
    else:
        result = _convolve(image, filters, steps, border, spacing, groups)
    if bias is None:
        return cast(result, x.dtype)
    offsets = cast(conform(bias, result.shape[1:2]), result.dtype)
    return compute(result.shape, lambda at: (result[at] + offsets[at[1]]).to(x.dtype))


def _convolve(
    image: Tensor, filters: Tensor, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Tensor:
    space = []
    for n, taps, step, border, spacing in zip(image.shape[2:], filters.shape[2:], stride, padding, dilation):
        slack = n + 2 * border - spacing * (taps - 1) - 1
        require(
            (slack >= 0) * (n > 0), f"the shape {image.shape} is too small for the filters {filters.shape}"
        )
        space.append(slack // step + 1)
    form = Convolution(image, filters, stride, padding, dilation, groups)
    return Tensor((image.shape[0], filters.shape[0], *space), image.dtype, form)


@dataclass(frozen=True)
class _Spread:
    """One dimension of a transposed convolution: tap `k` adds input `i` to one output.

    That is `i*stride + k*dilation - padding`. So taps that lie a `period` apart reach the same outputs: they
    form a phase, which is an ordinary convolution.
    """

    taps: int
    stride: int
    dilation: int
    padding: int
    output_padding: Size

    @property
    def common(self) -> int:
        return math.gcd(self.stride, self.dilation)

    @property
    def period(self) -> int:
        return self.stride // self.common

    def length(self, n: Size) -> Size:
        return (
            (n - 1) * self.stride
            + self.dilation * (self.taps - 1)
            + 1
            + self.output_padding
            - 2 * self.padding
        )

    def batches(self) -> list[range]:
        """The phases, grouped by their count of taps. Filling up with zero taps would spread NaN too far."""
        longer = self.taps % self.period
        return [phases for phases in (range(longer), range(longer, min(self.period, self.taps))) if phases]

    def count(self, phases: range) -> int:
        return len(range(phases.start, self.taps, self.period))

    def source(self, output: Size) -> tuple[Size, Size, Size]:
        """Whether any phase reaches an output, which one, and where the output lies in that phase."""
        position = output + self.padding
        phase = position // self.common * pow(self.dilation // self.common, -1, self.period) % self.period
        return sizes.zero(position % self.common), phase, (position - phase * self.dilation) // self.stride


def _transposed(image: Tensor, weight: Tensor, spreads: list[_Spread], groups: int) -> Tensor:
    fan_in, fan_out = weight.shape[0] // groups, weight.shape[1]
    space = [spread.length(n) for spread, n in zip(spreads, image.shape[2:])]
    require(sizes.product(n > 0 for n in space), f"the shape {image.shape} is too small for the padding")

    def channels(batch: Sequence[range]) -> Shape:
        return (groups, *map(len, batch), fan_out)

    def convolved(batch: Sequence[range]) -> Tensor:
        counts = [spread.count(phases) for spread, phases in zip(spreads, batch)]

        def tap(at: Shape) -> Expr:
            group, *phase, k = sizes.unflatten(at[0], channels(batch))
            taps = (
                phases.start + p + spread.period * (count - 1 - j)
                for spread, phases, p, count, j in zip(spreads, batch, phase, counts, at[2:])
            )
            return weight[(group * fan_in + at[1], k, *taps)]

        filters = compute((sizes.product(channels(batch)), fan_in, *counts), tap)
        dilation = tuple(spread.dilation // spread.common for spread in spreads)
        padding = tuple(spacing * (count - 1) for spacing, count in zip(dilation, counts))
        return _convolve(image, filters, (1,) * len(spreads), padding, dilation, groups)

    parts = {
        batch: convolved(batch) for batch in itertools.product(*(spread.batches() for spread in spreads))
    }

    def interleaved(at: Shape) -> Expr:
        reached, phases, places = zip(*(spread.source(i) for spread, i in zip(spreads, at[2:])))
        result = constant(0, image.dtype)
        for batch, part in parts.items():
            index = [phase - members.start for phase, members in zip(phases, batch)]
            inside = map(sizes.within, (*index, *places), (*map(len, batch), *part.shape[2:]))
            channel = sizes.flatten((at[1] // fan_out, *index, at[1] % fan_out), channels(batch))
            result = choose(sizes.product((*reached, *inside)), part[(at[0], channel, *places)], result)
        return result

    return compute((image.shape[0], groups * fan_out, *space), interleaved)
