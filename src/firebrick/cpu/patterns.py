"""Reads whose lanes lie in a few short stretches: strided, reversed, repeated or interleaved ones."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from operator import or_

from firebrick import lang
from firebrick.graph import Axis, DType, Size, sizes
from firebrick.graph.terms import substitute, walk
from firebrick.lang import Pointer, Value

# With more, separate loads of the lanes do as well.
MOST_STRETCHES = 4
_PERIODIC = ("symbol", "polynomial", "floordiv")


@dataclass(frozen=True)
class Pattern:
    steps: tuple[int, ...]  # from the element in lane 0 to that in each lane
    starts: tuple[int, ...]  # of stretches, as long as a vector, that cover those

    def load(self, first: Pointer, mask: Value | None) -> Value:
        """Nothing is touched but what lies between the elements that count."""
        lanes, vector = len(self.steps), None
        whole = mask is None and max(self.steps) - min(self.steps) >= lanes - 1
        for start in self.starts:
            start = min(start, max(self.steps) - lanes + 1) if whole else start
            places = [step - start for step in self.steps]
            stretch = (first + start).load(lanes, None if whole else _wanted(places, mask))
            picks = [lanes + place if 0 <= place < lanes else lane for lane, place in enumerate(places)]
            vector = lang.shuffle(stretch if vector is None else vector, stretch, picks)
        assert vector is not None
        return vector


def _wanted(places: list[int], mask: Value | None) -> Value:
    """The elements of a stretch that some lane which counts is to get."""
    lanes = len(places)
    takers = [[lane for lane, place in enumerate(places) if place == n] for n in range(lanes)]
    mask, nothing = (
        lang.const(True, DType.bool, lanes) if mask is None else mask,
        lang.const(0, DType.bool, lanes),
    )
    rounds = ([each[n] if n < len(each) else lanes for each in takers] for n in range(max(map(len, takers))))
    return functools.reduce(or_, (lang.shuffle(mask, nothing, picks) for picks in rounds))


def find_pattern(offset: Size, axis: Axis, lanes: int) -> Pattern | None:
    """Of the offset over a vector's worth of the axis, if that is the same for every vector."""
    stride, rest = sizes.split(offset, axis)
    steps: Iterable[Size]
    if axis not in sizes.symbols(stride) | sizes.symbols(rest):
        steps = (stride * lane for lane in range(lanes))
    elif any(axis in term.symbols and term.op not in _PERIODIC for term in walk(offset)):
        return None
    else:
        start = lanes * Axis(sizes.ceildiv(axis.extent, lanes)) if sizes.high(axis.extent) > lanes else 0
        first = substitute(offset, {axis: start})
        steps = (substitute(offset, {axis: start + lane}) - first for lane in range(lanes))
    known = tuple(map(sizes.high, itertools.takewhile(lambda step: isinstance(step, int), steps)))
    starts: list[int] = []
    for step in sorted(known):
        starts += [] if starts and step < starts[-1] + lanes else [step]
    few = len(known) == lanes and len(starts) <= min(MOST_STRETCHES, max(lanes // 2, 2))
    return Pattern(known, tuple(starts)) if few else None
