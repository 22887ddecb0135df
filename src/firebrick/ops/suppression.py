"""Torchvision's `nms`: from the best box down, each that is kept drops the later ones that overlap it.

The driver goes through the boxes a batch at a time. A batch is compared with the boxes kept so far, and then
with itself, so memory is linear in the count and a box that is dropped is never looked at again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from firebrick.graph import DType, Size, sizes
from firebrick.ops.blocks import Closure, repeat
from firebrick.ops.creation import full
from firebrick.ops.indexing import index_select
from firebrick.ops.limits import MAX_ELEMENTS
from firebrick.ops.promotion import widened
from firebrick.ops.recorder import recorder
from firebrick.ops.registry import operator
from firebrick.ops.selection import ranks
from firebrick.ops.shapes import conform, require_rank
from firebrick.ops.sorting import sort
from firebrick.ops.views import narrow
from firebrick.tensor import Expr, Tensor, choose, compute, lookup, recur, reduce, require, where
from firebrick.tensor.forms import Scatter

# Enough to hide the driver's step, and few enough that comparing every pair in a batch costs little.
BATCH = 128

Box = Sequence[Expr]  # left, top, right, bottom


@operator("torchvision.nms.default")
def nms(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    require_rank(scores, 1)
    count, order = scores.numel, sort(scores, 0, descending=True)[1]
    boxes = index_select(widened(conform(dets, (count, 4))), 0, order)

    def box(place: Expr) -> Box:
        """The box at a place in the order. Past the last, it is a point."""
        i = lookup(where(place < count, place + 1, 0), count + 1, "a box") - 1
        return [choose(i >= 0, boxes[i, side], 0) for side in range(4)]

    def unfinished(carried: Sequence[Any]) -> list[Any]:
        return [compute((), lambda _: carried[0][()] < count)]

    def advance(carried: Sequence[Any]) -> list[Any]:
        """The loop carries the batch's first place, how many boxes are kept, and their places."""
        start, found, kept = carried
        earlier = _first(kept, found)
        places = compute([BATCH], lambda at: start[()] + at[0])
        present = compute([BATCH], lambda at: places[at] < count)
        survives = _survivors(present, _sides(places, box), _sides(earlier, box), iou_threshold)
        numbers = ranks(survives)
        targets = compute([BATCH], lambda at: where(survives[at], found[()] + numbers[at], -1))
        return [
            compute((), lambda _: start[()] + BATCH),
            compute((), lambda _: found[()] + numbers[BATCH - 1] + 1),
            Tensor(kept.shape, kept.dtype, Scatter(kept, targets, places, None)),
        ]

    blocks = Closure(unfinished, ()), Closure(advance, (boxes,))
    final: list[Any] = repeat(*blocks, [full((), 0), full((), 0), full((count,), 0)], ())
    _, found, kept = final
    return index_select(order, 0, _first(kept, found))


def _first(places: Tensor, count: Tensor) -> Tensor:
    length = recorder().size_from(count[()], 0, min(sizes.high(places.numel), MAX_ELEMENTS))
    require(length <= places.numel, "more boxes are kept than there are")
    return narrow(places, 0, 0, length)


def _sides(places: Tensor, box: Callable[[Expr], Box]) -> list[Tensor]:
    """A vector for each side of the boxes at these places."""
    return [compute(places.shape, lambda at: box(places[at])[side]) for side in range(4)]


def _survivors(present: Tensor, batch: list[Tensor], earlier: list[Tensor], threshold: float) -> Tensor:
    def drops(better: list[Tensor], i: Size, j: Size) -> Expr:
        return _overlap([side[i] for side in better], [side[j] for side in batch], threshold)

    def is_clear(j: Size) -> Expr:
        return reduce("maximum", earlier[0].shape, lambda at: drops(earlier, at[0], j).to(DType.int32)) < 1

    def drop(i: Size, states: list[Tensor]) -> list[Tensor]:
        (alive,) = states
        return [compute([BATCH], lambda at: alive[at] & ~(alive[i] & drops(batch, i, at[0]) & (at[0] > i)))]

    (history,) = recur(BATCH, [compute([BATCH], lambda at: present[at] & is_clear(at[0]))], drop)
    return compute([BATCH], lambda at: history[BATCH, at[0]])


def _overlap(a: Box, b: Box, threshold: float) -> Expr:
    """Whether the intersection over the union exceeds the threshold. A NaN side acts as it does in torch."""

    def shared(d: int) -> Expr:
        length = where(b[d + 2] < a[d + 2], b[d + 2], a[d + 2]) - where(a[d] < b[d], b[d], a[d])
        return where(length > 0, length, 0)

    def area(box: Box) -> Expr:
        return (box[2] - box[0]) * (box[3] - box[1])

    both = shared(0) * shared(1)
    return both / (area(a) + area(b) - both) > _rounded_down(threshold, both.dtype)


def _rounded_down(number: float, dtype: DType) -> float:
    """Torch compares in double precision. Against this, a narrower comparison gives the same answers."""
    nearest = dtype.numpy.type(number)
    return float(np.nextafter(nearest, dtype.numpy.type(-np.inf)) if float(nearest) > number else nearest)
