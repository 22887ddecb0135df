"""Torchvision's `roi_align`: each bin of a box is the mean of a grid of bilinear samples.

The grid and its weights are separable, so each dimension has a table of taps that all channels share.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from firebrick.graph import DType, Shape, Size, sizes
from firebrick.ops.promotion import cast, widened
from firebrick.ops.recorder import recorder
from firebrick.ops.registry import operator
from firebrick.ops.shapes import conform, require_rank
from firebrick.ops.unary import clamped
from firebrick.ops.views import permute
from firebrick.tensor import Expr, Tensor, apply, as_expr, choose, compute, lookup, reduce, require, where
from firebrick.tensor.expr import checked

# A bin takes a sample for each pixel that it spans. A call with a box beyond this fails.
MAX_SAMPLES = 1 << 16


@dataclass(frozen=True)
class _Grid:
    """The samples along one dimension of `pixels` pixels. The tensors have an element for each box."""

    starts: Tensor
    widths: Tensor  # of one bin
    samples: Tensor  # in one bin
    bins: Size
    pixels: Size

    def centre(self, box: Size, bin: Size, sample: Expr) -> Expr:
        within = (sample + 0.5) * self.widths[box] / self.samples[box]
        return self.starts[box] + self.widths[box] * bin + within

    def pixel(self, centre: Expr, side: Size) -> Expr:
        """The one before a sample, or after it."""
        return apply("minimum", apply("floor", clamped(centre, 0, self.pixels - 1)) + side, self.pixels - 1)

    def tap(self, box: Size, bin: Size, sample: Size, side: Size) -> tuple[Expr, Expr]:
        """The pixel on one side of a sample, or -1 if there is none, and its weight."""
        centre = self.centre(box, bin, as_expr(sample, self.starts.dtype))
        inside = (self.samples[box] > sample) & (centre >= -1) & (centre <= self.pixels)
        weight = abs(clamped(centre, 0, self.pixels - 1) - self.pixel(centre, 0) - (1 - side))
        return where(inside, self.pixel(centre, side), -1), where(inside, weight / self.samples[box], 0)


@dataclass(frozen=True)
class _Taps:
    """The weights by box, bin and tap. `source` says whether there is such a tap, and gives its pixel."""

    weights: Tensor
    source: Callable[[Size, Size, Size], tuple[Size, Size]]

    def sum(self, box: Size, bin: Size, value: Callable[[Size], Expr]) -> Expr:
        def term(at: Shape) -> Expr:
            present, pixel = self.source(box, bin, at[0])
            # Adding minus zero changes nothing, so the turns past a bin's last tap are compiled away.
            return choose(present, value(pixel) * self.weights[box, bin, at[0]], -0.0)

        return reduce("add", self.weights.shape[2:], term)


def _by_sample(grid: _Grid, samples: int) -> _Taps:
    """Two taps for each of a fixed number of samples."""

    def tap(at: Shape) -> tuple[Expr, Expr]:
        return grid.tap(at[0], at[1], at[2] // 2, at[2] % 2)

    shape = grid.starts.numel, grid.bins, 2 * samples
    pixels = compute(shape, lambda at: tap(at)[0].to(DType.int64))

    def source(*at: Size) -> tuple[Size, Size]:
        pixel = lookup(pixels[at] + 1, grid.pixels + 1, "a box") - 1
        return pixel >= 0, pixel

    return _Taps(compute(shape, lambda at: tap(at)[1]), source)


def _by_pixel(grid: _Grid, most: Size) -> _Taps:
    """Samples at most a pixel apart touch a run of pixels, and each of those gets one tap."""
    shape, longest = (grid.starts.numel, grid.bins), sizes.minimum(most + 2, grid.pixels)

    def run(box: Size, bin: Size) -> tuple[Expr, Expr]:
        start, end = (
            grid.centre(box, bin, s) for s in (as_expr(0, grid.starts.dtype), grid.samples[box] - 1)
        )
        touches = (grid.samples[box] > 0) & (end >= -1) & (start <= grid.pixels)
        first = grid.pixel(start, 0)
        return where(touches, first, 0), where(touches, grid.pixel(end, 1) - first + 1, 0)

    firsts, lengths = (compute(shape, lambda at: run(*at)[part].to(DType.int64)) for part in (0, 1))

    def share(box: Size, bin: Size, tap: Size, sample: Shape) -> Expr:
        pixel, weight = grid.tap(box, bin, *sample)
        return where(pixel.eq((firsts[box, bin] + tap).to(pixel.dtype)), weight, 0)

    def weight(at: Shape) -> Expr:
        return reduce("add", (most, 2), lambda sample: share(at[0], at[1], at[2], sample))

    def source(box: Size, bin: Size, tap: Size) -> tuple[Size, Size]:
        pixel = sizes.minimum(lookup(firsts[box, bin], grid.pixels, "a box") + tap, grid.pixels - 1)
        return tap < lookup(lengths[box, bin], longest + 1, "a box"), pixel

    return _Taps(compute((*shape, longest), weight), source)


@operator("torchvision.roi_align.default")
def roi_align(
    x: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: Size,
    pooled_width: Size,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    """A row of `rois` is an image's number and a box."""
    require_rank(x, 4)
    require_rank(rois, 2)
    require(sizes.product(n > 0 for n in (x.shape[0], *x.shape[2:])), f"{x.shape} has nothing to sample")
    require((pooled_height > 0) * (pooled_width > 0), "a box needs at least one bin")
    count, dtype = rois.shape[0], x.dtype.computed_as
    boxes = cast(conform(rois, (count, 5)), dtype)

    def grid(column: int, bins: Size, pixels: Size) -> _Grid:
        def edge(box: Size, side: int) -> Expr:
            return boxes[box, column + 2 * side] * spatial_scale - 0.5 * aligned

        def width(box: Size) -> Expr:
            extent = edge(box, 1) - edge(box, 0)
            return (extent if aligned else apply("maximum", extent, 1)) / bins

        def samples(box: Size) -> Expr:
            adaptive = where(width(box) > 0, apply("ceil", width(box)), 0)
            return as_expr(sampling_ratio, dtype) if sampling_ratio > 0 else adaptive

        starts = compute([count], lambda at: edge(at[0], 0))
        widths, counts = (compute([count], lambda at: each(at[0])) for each in (width, samples))
        return _Grid(starts, widths, counts, bins, pixels)

    down, across = grid(2, pooled_height, x.shape[2]), grid(1, pooled_width, x.shape[3])
    if sampling_ratio > 0:
        rows, columns = _by_sample(down, sampling_ratio), _by_sample(across, sampling_ratio)
    else:
        largest = reduce(
            "maximum", [count], lambda at: apply("maximum", down.samples[at], across.samples[at])
        )
        most = recorder().size_from(clamped(largest, 1, MAX_SAMPLES + 1), 1, MAX_SAMPLES)
        rows, columns = _by_pixel(down, most), _by_pixel(across, most)
    values = widened(recorder().beside(permute(x, (0, 2, 3, 1)), x))

    def element(at: Shape) -> Expr:
        box, channel, i, j = at
        image = lookup(boxes[box, 0], x.shape[0], "the image of a box")
        total = rows.sum(box, i, lambda y: columns.sum(box, j, lambda x: values[image, y, x, channel]))
        return checked(total, [image]).to(x.dtype)

    return compute((count, x.shape[1], pooled_height, pooled_width), element)
