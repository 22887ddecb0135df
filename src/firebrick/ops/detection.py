"""Torchvision's operators for detectors: suppressing boxes that overlap, and pooling the inside of a box."""

from __future__ import annotations

from firebrick.graph import DType, Shape, Size, sizes
from firebrick.ops.creation import full
from firebrick.ops.indexing import index_select
from firebrick.ops.promotion import cast, widened
from firebrick.ops.recorder import recorder
from firebrick.ops.registry import operator
from firebrick.ops.resampling import clamped
from firebrick.ops.selection import masked_select
from firebrick.ops.shapes import conform, require_rank
from firebrick.ops.sorting import sort
from firebrick.tensor import Expr, Tensor, apply, as_expr, compute, lookup, recur, reduce, require, where

# A bin takes a sample for each pixel that it spans. A call with a box beyond this fails.
MAX_SAMPLES = 1 << 16


@operator("torchvision.nms.default")
def nms(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """From the best box down, each that is still kept drops the later ones that overlap it."""
    require_rank(scores, 1)
    count, order = scores.numel, sort(scores, 0, descending=True)[1]
    boxes = index_select(widened(conform(dets, (count, 4))), 0, order)
    areas = compute(
        [count], lambda at: (boxes[at[0], 2] - boxes[at[0], 0]) * (boxes[at[0], 3] - boxes[at[0], 1])
    )

    def overlaps(i: Size, j: Size) -> Expr:
        def shared(d: int) -> Expr:
            start = apply("maximum", boxes[i, d], boxes[j, d])
            return apply("maximum", apply("minimum", boxes[i, d + 2], boxes[j, d + 2]) - start, 0)

        both = shared(0) * shared(1)
        return (both / (areas[i] + areas[j] - both)).to(DType.float64) > iou_threshold

    def drop(i: Size, states: list[Tensor]) -> list[Tensor]:
        (kept,) = states
        return [compute([count], lambda at: kept[at] & ~(kept[i] & overlaps(i, *at) & (at[0] > i)))]

    (history,) = recur(count, [full((count,), True, DType.bool)], drop)
    return masked_select(order, compute([count], lambda at: history[count, at[0]]))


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
    """Each bin is the mean of a grid of bilinear samples. A row of `rois` is an image's number and a box."""
    require_rank(x, 4)
    require_rank(rois, 2)
    require(sizes.product(n > 0 for n in (x.shape[0], *x.shape[2:])), f"{x.shape} has nothing to sample")
    require((pooled_height > 0) * (pooled_width > 0), "a box needs at least one bin")
    values, count = widened(x), rois.shape[0]
    boxes = cast(conform(rois, (count, 5)), values.dtype)

    def taps(column: int, bins: Size, n: Size) -> tuple[Tensor, Tensor]:
        """Along one dimension, the place of each tap of each bin, or -1 if there is none, and its weight."""

        def edge(box: Size, side: int) -> Expr:
            return boxes[box, column + 2 * side] * spatial_scale - 0.5 * aligned

        def width(box: Size) -> Expr:
            extent = edge(box, 1) - edge(box, 0)
            return (extent if aligned else apply("maximum", extent, 1)) / bins

        def samples(box: Size) -> Expr:
            adaptive = where(width(box) > 0, apply("ceil", width(box)), 0)
            return as_expr(sampling_ratio, values.dtype) if sampling_ratio > 0 else adaptive

        most: Size = sampling_ratio
        if sampling_ratio <= 0:
            largest = reduce("maximum", [count], lambda at: samples(*at))
            most = recorder().size_from(clamped(largest, 1, MAX_SAMPLES + 1), 1, MAX_SAMPLES)

        def tap(box: Size, bin: Size, sample: Size, side: Size) -> tuple[Expr, Expr]:
            within = (as_expr(sample, values.dtype) + 0.5) * width(box) / samples(box)
            centre = edge(box, 0) + width(box) * bin + within
            inside = (samples(box) > sample) & (centre >= -1) & (centre <= n)
            point = clamped(centre, 0, n - 1)
            before = apply("floor", point)
            weight = abs(point - before - (1 - side)) / samples(box)
            place = apply("minimum", before + side, n - 1)
            return where(inside, place, -1).to(DType.int64), where(inside, weight, 0)

        shape = (count, bins, most, 2)
        return compute(shape, lambda at: tap(*at)[0]), compute(shape, lambda at: tap(*at)[1])

    rows, row_weights = taps(2, pooled_height, x.shape[2])
    columns, column_weights = taps(1, pooled_width, x.shape[3])

    def term(at: Shape, tap: Shape) -> Expr:
        box, channel = at[:2]
        row, column = (box, at[2], *tap[:2]), (box, at[3], *tap[2:])
        image = lookup(boxes[box, 0], x.shape[0], "the image of a box")
        places = zip((rows[row], columns[column]), x.shape[2:])
        value = values[(image, channel, *(lookup(apply("maximum", p, 0), n, "a box") for p, n in places))]
        absent = (rows[row] < 0) | (columns[column] < 0)
        return where(absent, 0, value * (row_weights[row] * column_weights[column]))

    grid = (*rows.shape[2:], *columns.shape[2:])
    shape = (count, x.shape[1], pooled_height, pooled_width)
    return compute(shape, lambda at: reduce("add", grid, lambda tap: term(at, tap)).to(x.dtype))
