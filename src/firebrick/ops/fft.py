"""Fourier transforms, as stages of small matrix products with twiddle factors between them.

Tables depend on no data, so for a static length they are computed once, when the model is loaded.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from firebrick.graph import DType, Shape, Size, sizes
from firebrick.ops.arithmetic import mul
from firebrick.ops.complex import bilinear
from firebrick.ops.joining import constant_pad
from firebrick.ops.products import matmul
from firebrick.ops.promotion import cast, widened
from firebrick.ops.registry import Unsupported, operator
from firebrick.ops.shapes import axes, axis, replaced
from firebrick.ops.values import PARTS, Complex
from firebrick.ops.views import expand, narrow, reshape, transpose
from firebrick.tensor import Expr, Tensor, apply, as_expr, choose, compute, reduce, require

Signal: TypeAlias = Tensor | Complex
Scaling: TypeAlias = Literal[
    0, 1, 2
]  # the result is divided by 1, by the root of the length, or by the length

# The longest transform that is one matrix product: about what a register tile covers.
MAX_RADIX = 32

# A length that varies is padded for the longest, whatever the call. Beyond this, torch does better.
MAX_PADDED = 2**22


def _each(function: Callable[[Tensor], Tensor], x: Signal) -> Signal:
    return Complex(function(x.real), function(x.imag)) if isinstance(x, Complex) else function(x)


def _parts(function: Callable[[Tensor], Tensor], z: Complex) -> Complex:
    return Complex(function(z.real), function(z.imag))


def _roots(shape: Shape, power: Callable[..., Size], order: Size, sign: int, like: Signal) -> Complex:
    """A table of `exp(sign * 2*pi*i * power(*index) / order)`."""
    dtype = PARTS.get(like.dtype, like.dtype)

    def part(function: str, at: Shape) -> Expr:
        turns = as_expr(power(*at) % order, DType.float64) / order
        return apply(function, turns * (sign * math.tau)).to(dtype)

    return Complex(*(compute(shape, lambda at: part(function, at)) for function in ("cos", "sin")))


def _radices(length: int) -> list[int] | None:
    """The fewest factors, none above `MAX_RADIX` and as even as may be, or None for a larger prime."""
    if length <= MAX_RADIX:
        return [length]
    ideal = length ** (1 / math.ceil(math.log(length, MAX_RADIX) - 1e-9))
    factors = [n for n in range(2, MAX_RADIX + 1) if length % n == 0]
    if not factors:
        return None
    first = min(factors, key=lambda n: abs(n - ideal))
    rest = _radices(length // first)
    return rest and [first, *rest]


def _transform(x: Signal, sign: int, kept: Size) -> Complex:
    """The first `kept` bins of the transform of the last dimension."""
    *batch, length = x.shape
    radices = _radices(length) if isinstance(length, int) else None
    if radices is None:
        return _by_convolution(x, sign, kept)
    if len(radices) == 1:
        return bilinear(matmul, x, _roots((length, kept), lambda j, k: j * k, length, sign, x))
    # Cooley and Tukey: transform the columns of a grid, twiddle, and transform the rows.
    rows, columns = radices[0], length // radices[0]
    grid = _each(lambda t: transpose(reshape(t, (*batch, rows, columns)), -1, -2), x)
    twiddles = _roots((columns, rows), lambda j, k: j * k, length, sign, x)
    turned = bilinear(mul, _transform(grid, sign, rows), twiddles)
    bins = _transform(_parts(lambda t: transpose(t, -1, -2), turned), sign, sizes.ceildiv(kept, rows))
    return _parts(
        lambda t: compute((*batch, kept), lambda at: t[(*at[:-1], at[-1] % rows, at[-1] // rows)]), bins
    )


def _by_convolution(x: Signal, sign: int, kept: Size) -> Complex:
    """Bluestein's method, for a length that varies or has a large prime factor."""
    length = x.shape[-1]
    padded = 1 << (2 * sizes.high(length) - 2).bit_length()
    if padded > MAX_PADDED:
        raise Unsupported(f"a transform may be as long as {sizes.high(length)}")

    def chirp(count: Size) -> Complex:
        return _roots((count,), lambda j: j * j, 2 * length, sign, x)

    def distance(j: Size) -> Size:
        return sizes.minimum(j, padded - j)

    signal = _parts(lambda t: constant_pad(t, (0, padded - length), 0), bilinear(mul, x, chirp(length)))
    kernel = _roots((padded,), lambda j: distance(j) * distance(j), 2 * length, -sign, x)
    kernel = _parts(lambda t: mul(t, 1 / padded), kernel)
    spectrum = bilinear(mul, _transform(signal, -1, padded), _transform(kernel, -1, padded))
    convolved = _transform(spectrum, 1, sizes.high(kept))
    return bilinear(mul, _parts(lambda t: narrow(t, t.rank - 1, 0, kept), convolved), chirp(kept))


def _along(
    x: Signal, d: int, scaling: Scaling, transform: Callable[[Signal], Complex], length: Size
) -> Complex:
    if PARTS.get(x.dtype, x.dtype) not in PARTS.values():
        raise Unsupported(f"there are no transforms of {x.dtype}")
    require(length > 0, "a transform needs at least one point")

    def finished(t: Tensor) -> Tensor:
        count = as_expr(length, DType.float64)
        factor = (1 / (apply("sqrt", count) if scaling == 1 else count)).to(t.dtype)
        return transpose(compute(t.shape, lambda at: t[at] * factor) if scaling else t, d, -1)

    return _parts(finished, transform(_each(lambda t: transpose(t, d, -1), x)))


@operator("aten._fft_c2c")
def complex_to_complex(x: Complex, dim: Sequence[int], normalization: Scaling, forward: bool) -> Complex:
    for d in axes(dim, len(x.shape)):
        x = _along(
            x, d, normalization, lambda s: _transform(s, -1 if forward else 1, s.shape[-1]), x.shape[d]
        )
    return x


def _without_real_bins(imag: Tensor, length: Size) -> Tensor:
    """The bins at zero and at half the sampling rate are exactly real. Rounding there would flip a phase."""
    return compute(
        imag.shape, lambda at: choose((at[-1] > 0) * (1 - sizes.equal(2 * at[-1], length)), imag[at], 0)
    )


@operator("aten._fft_r2c")
def real_to_complex(x: Tensor, dim: Sequence[int], normalization: Scaling, onesided: bool) -> Complex:
    *others, last = axes(dim, x.rank)
    length = x.shape[last]

    def transform(signal: Signal) -> Complex:
        bins = _transform(signal, -1, length // 2 + 1 if onesided else length)
        return Complex(bins.real, _without_real_bins(bins.imag, length))

    return complex_to_complex(_along(x, last, normalization, transform, length), others, normalization, True)


@operator("aten._fft_c2r")
def complex_to_real(x: Complex, dim: Sequence[int], normalization: Scaling, last_dim_size: Size) -> Tensor:
    *others, last = axes(dim, len(x.shape))
    length = last_dim_size
    require(x.shape[last] > length // 2, f"{x.shape[last]} bins are too few for {length} points")

    def mirrored(half: Tensor, sign: int) -> Tensor:
        def element(at: Shape) -> Expr:
            value = half[(*at[:-1], sizes.minimum(at[-1], length - at[-1]))]
            return choose(2 * at[-1] <= length, value, -value if sign < 0 else value)

        return compute((*half.shape[:-1], length), element)

    def transform(half: Signal) -> Complex:
        assert isinstance(half, Complex)
        whole = Complex(mirrored(half.real, 1), mirrored(_without_real_bins(half.imag, length), -1))
        return _transform(whole, 1, length)

    return _along(
        complex_to_complex(x, others, normalization, False), last, normalization, transform, length
    ).real


@operator("aten.unfold_backward")
def overlap_add(grad_in: Tensor, input_sizes: Shape, dim: int, size: Size, step: Size) -> Tensor:
    """The sum of frames, each `step` after the last, with which `istft` ends."""
    d = axis(dim, len(input_sizes))
    require((step > 0) * (size > 0) * (size <= input_sizes[d]), f"no frames of {size} fit {input_sizes}")
    count = (input_sizes[d] - size) // step + 1
    frames = widened(expand(grad_in, (*replaced(input_sizes, d, count), size)))

    def term(at: Shape, back: Size) -> Expr:
        frame, offset = at[d] // step - back, at[d] % step + back * step
        return choose(
            sizes.within(frame, count) * (offset < size), frames[(*replaced(at, d, frame), offset)], 0
        )

    overlap = (sizes.ceildiv(size, step),)
    return cast(
        compute(input_sizes, lambda at: reduce("add", overlap, lambda k: term(at, k[0]))), grad_in.dtype
    )
