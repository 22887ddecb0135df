"""From the shapes that calls have had to a generous range round them, so that few calls need a new build."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from firebrick.capture.calls import Shapes

Sizes = NDArray[np.int64]  # every dimension of every tensor, in a row

# The check runs PyTorch at the end of the range, so that may hold only this many times the elements seen,
GROWTH = 8
# or this many elements, which cost little whatever was seen.
SMALL_ELEMENTS = 4096


def ends(seen: Sequence[Shapes], accepts: Callable[[Shapes], bool]) -> list[Shapes]:
    """Shapes below and above those seen, which the function accepts. Only sizes that have varied move."""
    rows = np.array([[size for shape in shapes for size in shape] for shapes in seen], np.int64)
    rows = rows[rows.sum(axis=1).argsort()]
    least, most, varied = rows[0], rows[-1], (rows != rows[0]).any(axis=0)
    starts = np.cumsum([len(shape) for shape in seen[0]])[:-1]

    def shapes(sizes: Sizes) -> Shapes:
        return tuple(tuple(part.tolist()) for part in np.split(sizes, starts))

    def fits(sizes: Sizes) -> bool:
        return bool((sizes[varied] > 0).all()) and accepts(shapes(sizes))

    moving = [(math.prod(s), sum(v)) for s, v in zip(shapes(most), shapes(varied)) if any(v)]
    factor = min(max(GROWTH, SMALL_ELEMENTS / max(count, 1)) ** (1 / rank) for count, rank in moving)
    low, high = np.where(varied, 1, least), np.where(varied, most * max(2, round(factor)), most)
    # Where sizes have limits or follow from one another, the line through two calls keeps to those rules.
    unit = int(np.gcd.reduce(most - least))
    step, longest = (most - least) // unit, int(np.abs(most - least).max())
    if not fits(low):
        low = _farthest(least, -step, unit * ((int(least[varied].min()) - 1) // longest), fits)
    if not fits(high):
        high = _farthest(most, step, unit * math.ceil(int((high - most).max()) / longest), fits)
    return [shapes(low), shapes(high)]


def _farthest(start: Sizes, step: Sizes, count: int, fits: Callable[[Sizes], bool]) -> Sizes:
    """The sizes that fit after the most steps, up to `count`, by bisection."""
    good, bad, tried = 0, count + 1, count
    while tried > good:
        good, bad = (tried, bad) if fits(start + tried * step) else (good, tried)
        tried = (good + bad) // 2
    return start + good * step
