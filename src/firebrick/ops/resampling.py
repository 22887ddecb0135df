"""Resizing, one dimension at a time. Source coordinates are rounded exactly as eager rounds them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from firebrick.graph import DType, Shape, Size, reals, sizes
from firebrick.ops.promotion import cast, widened
from firebrick.ops.registry import Known, operator
from firebrick.ops.shapes import replaced, require_rank
from firebrick.ops.unary import clamped
from firebrick.tensor import Expr, Tensor, apply, as_expr, choose, compute, lookup, reduce, require, where

# Up to this sum of the result's sizes, eager resizes an image with a kernel of its own, which finds the
# nearest input by other arithmetic.
_SMALL_IMAGE = 128


@dataclass(frozen=True)
class Resize:
    """Dimension `d` goes from `inputs` to `outputs` elements. Coordinates have the type `dtype`."""

    d: int
    inputs: Size
    outputs: Size
    factor: Known | None
    align_corners: bool
    small: Size
    dtype: DType

    @property
    def step(self) -> Expr:
        """The distance in the input between neighbouring outputs."""
        if self.align_corners:
            return choose(self.outputs > 1, as_expr(self.inputs - 1, self.dtype) / (self.outputs - 1), 0)
        if self.factor is None:
            return as_expr(self.inputs, self.dtype) / self.outputs
        return as_expr(reals.real("div", 1, self.factor), self.dtype)

    def centre(self, i: Size) -> Expr:
        """The coordinate in the input of an output's centre."""
        position = as_expr(i, self.dtype)
        return self.step * position if self.align_corners else apply("fma", self.step, position + 0.5, -0.5)

    def table(self, entry: Callable[[Size], Expr]) -> Tensor:
        return compute([self.outputs], lambda at: entry(at[0]))

    def reader(self, x: Tensor, source: Callable[[Size], Expr]) -> Callable[[Shape], Expr]:
        """Reads `x` at each output's source, or at the nearest edge."""
        table = self.table(lambda i: clamped(source(i).to(DType.int64), 0, self.inputs - 1))
        return lambda at: x[replaced(at, self.d, lookup(table[at[self.d]], self.inputs, "resizing"))]

    def shape(self, x: Tensor) -> Shape:
        return replaced(x.shape, self.d, self.outputs)


def _nearest(x: Tensor, resize: Resize, exact: bool = False) -> Tensor:
    d, inputs, outputs = resize.d, resize.inputs, resize.outputs
    ratio = outputs // inputs
    whole = ratio * inputs == outputs and resize.factor in (None, ratio)
    if whole and isinstance(ratio, int) and ratio.bit_count() == 1:  # then no coordinate is rounded
        return compute(resize.shape(x), lambda at: x[replaced(at, d, at[d] // ratio)])

    def general(i: Size) -> Expr:
        coordinate = apply("maximum", resize.centre(i), 0) + 0.5 if exact else resize.step * i
        return coordinate.to(DType.float32)

    def small(i: Size) -> Expr:
        step = replace(resize, dtype=DType.float32).step
        if exact:
            return step * (as_expr(i, DType.float32) + 0.5)
        doubled = choose(sizes.equal(outputs, 2 * inputs), i // 2, step * i)
        return choose(sizes.equal(outputs, inputs), i, doubled)

    return compute(resize.shape(x), resize.reader(x, lambda i: choose(resize.small, small(i), general(i))))


def weighted(terms: Iterable[tuple[Expr, Expr]]) -> Expr:
    """The sum of each value times its weight."""
    (value, weight), *rest = terms
    total = value * weight
    for value, weight in rest:
        total = apply("fma", value, weight, total)
    return total


def _blend(x: Tensor, resize: Resize, taps: Sequence[tuple[Callable[[Size], Expr], Tensor]]) -> Tensor:
    """The sum over taps of `x` at the tap's source, times its weight."""
    readers = [(resize.reader(x, source), weights) for source, weights in taps]

    return compute(resize.shape(x), lambda at: weighted((read(at), w[at[resize.d]]) for read, w in readers))


def _split(coordinate: Expr, resize: Resize) -> tuple[Expr, Expr]:
    """The input before a coordinate, and the distance from it."""
    before = apply("minimum", apply("floor", coordinate), resize.inputs - 1)
    return before, clamped(coordinate - before, 0, 1)


def _linear(x: Tensor, resize: Resize) -> Tensor:
    unchanged = sizes.equal(resize.inputs, resize.outputs)

    def split(i: Size) -> tuple[Expr, Expr]:
        return _split(choose(unchanged, i, apply("maximum", resize.centre(i), 0)), resize)

    taps = [
        (lambda i: split(i)[0], resize.table(lambda i: 1 - split(i)[1])),
        (lambda i: split(i)[0] + (1 - unchanged), resize.table(lambda i: split(i)[1])),
    ]
    return _blend(widened(x), resize, taps)


def _keys(u: Expr, a: float) -> Expr:
    """The cubic convolution kernel, at a distance of at most 2."""
    return where(u < 1, ((a + 2) * u - (a + 3)) * u * u + 1, ((a * u - 5 * a) * u + 8 * a) * u - 4 * a)


def cubic_weights(t: Expr) -> list[Expr]:
    """The weights of the four inputs round a point that lies `t` past the second."""
    return [_keys(distance, -0.75) for distance in (t + 1, t, 1 - t, 2 - t)]


def _cubic(x: Tensor, resize: Resize) -> Tensor:
    def tap(k: int) -> tuple[Callable[[Size], Expr], Tensor]:
        weights = resize.table(lambda i: cubic_weights(_split(resize.centre(i), resize)[1])[k])
        return lambda i: _split(resize.centre(i), resize)[0] + (k - 1), weights

    return _blend(widened(x), resize, [tap(k) for k in range(4)])


def _antialiased(radius: int, kernel: Callable[[Expr], Expr], x: Tensor, resize: Resize) -> Tensor:
    """When shrinking, the kernel widens with the step, and is normalised over the inputs that it covers."""
    values, d, stretch = widened(x), resize.d, apply("maximum", resize.step, 1)
    step = sizes.ceildiv(resize.inputs, sizes.maximum(resize.outputs - resize.align_corners, 1))
    if resize.factor is not None:
        step = sizes.maximum(step, reals.floor(reals.real("div", 1, resize.factor)) + 1)
    taps = sizes.minimum(2 * radius * step + 1, resize.inputs)

    def centre(i: Size) -> Expr:
        return resize.step * (as_expr(i, resize.dtype) + 0.5)

    def bound(i: Size, side: int) -> Expr:
        return clamped((centre(i) + stretch * (side * radius) + 0.5).to(DType.int64), 0, resize.inputs)

    first, end = resize.table(lambda i: bound(i, -1)), resize.table(lambda i: bound(i, 1))

    def covered(i: Size, tap: Size, value: Expr) -> Expr:
        return where(first[i] + tap < end[i], value, 0)

    def weight(at: Shape) -> Expr:
        distance = abs(((first[at[0]] + at[1]).to(resize.dtype) - centre(at[0]) + 0.5) / stretch)
        return covered(at[0], at[1], where(distance < radius, kernel(distance), 0))

    raw = compute([resize.outputs, taps], weight)
    totals = resize.table(lambda i: reduce("add", [taps], lambda tap: raw[i, tap[0]]))
    weights = compute(raw.shape, lambda at: where(totals[at[0]].eq(0), 0, raw[at] / totals[at[0]]))

    def term(at: Shape, tap: Size) -> Expr:
        source = lookup(apply("minimum", first[at[d]] + tap, resize.inputs - 1), resize.inputs, "resizing")
        return covered(at[d], tap, values[replaced(at, d, source)] * weights[at[d], tap])

    def element(at: Shape) -> Expr:
        filtered = reduce("add", [taps], lambda tap: term(at, tap[0]))
        return choose(sizes.equal(resize.inputs, resize.outputs), values[at], filtered)

    return compute(resize.shape(x), element)


Method = Callable[[Tensor, Resize], Tensor]


def _scaled(n: Size, factor: Known) -> Size:
    if isinstance(factor, int | float) and factor == int(factor):
        return n * int(factor)
    return reals.floor(reals.real("mul", n, factor))


def interpolate(
    x: Tensor,
    output_size: Shape | None,
    scale_factors: Sequence[Known | None] | None,
    rank: int,
    method: Method,
    align_corners: bool = False,
) -> Tensor:
    require_rank(x, rank + 2)
    space, factors = x.shape[2:], scale_factors or [None] * rank
    outputs = output_size or [_scaled(n, factor) for n, factor in zip(space, factors) if factor is not None]
    require(len(outputs) == len(factors) == rank, f"resizing needs {rank} sizes or scale factors")
    require(sizes.product(n > 0 for n in (*space, *outputs)), f"cannot resize {space} to {tuple(outputs)}")
    small = (sizes.total(outputs) <= _SMALL_IMAGE) * (rank == 2)
    dtype, result = DType.float64 if x.dtype is DType.float64 else DType.float32, x
    for k in reversed(range(rank)):
        result = method(result, Resize(k + 2, space[k], outputs[k], factors[k], align_corners, small, dtype))
    return cast(result, x.dtype)


def interpolate_to(
    x: Tensor,
    output_size: Shape,
    rank: int,
    method: Method,
    align_corners: bool = False,
    scales: float | None = None,
    scales_d: float | None = None,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Tensor:
    factors = [scales] if rank == 1 else [scales_d, scales_h, scales_w][-rank:]
    return interpolate(
        x, output_size, [f if f and f > 0 else None for f in factors], rank, method, align_corners
    )


_METHODS: dict[str, tuple[int, Method]] = {
    **{f"upsample_nearest{rank}d": (rank, _nearest) for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": (rank, partial(_nearest, exact=True)) for rank in (1, 2, 3)},
    "upsample_linear1d": (1, _linear),
    "upsample_bilinear2d": (2, _linear),
    "upsample_trilinear3d": (3, _linear),
    "upsample_bicubic2d": (2, _cubic),
    "_upsample_bilinear2d_aa": (2, partial(_antialiased, 1, lambda u: 1 - u)),
    "_upsample_bicubic2d_aa": (2, partial(_antialiased, 2, lambda u: _keys(u, -0.5))),
}

for _name, (_rank, _method) in _METHODS.items():
    operator(f"aten.{_name}.vec", rank=_rank, method=_method)(interpolate)
    operator(f"aten.{_name}", rank=_rank, method=_method)(interpolate_to)
