"""The sizes that a model may be called at, and size expressions evaluated at many of them at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firebrick.graph import Shape, Size, Symbol
from firebrick.graph.signature import InputSpec
from firebrick.graph.sizes import Polynomial
from firebrick.graph.terms import Term

Point = tuple[int, ...]  # a size for each symbol
Points = NDArray[np.int64]  # a row for each point

# How many points are searched for each purpose. A space of no more than this is searched in full.
SEARCHED = 1 << 19


@dataclass(frozen=True)
class Space:
    dimensions: tuple[Shape, ...]
    symbols: tuple[Symbol, ...]

    def shapes(self, point: Point) -> tuple[tuple[int, ...], ...]:
        sizes: dict[Size, int] = dict(zip(self.symbols, point))
        return tuple(tuple(d if isinstance(d, int) else sizes[d] for d in shape) for shape in self.dimensions)

    def point(self, shapes: Sequence[Sequence[int]]) -> Point:
        pairs = (pair for own, shape in zip(self.dimensions, shapes) for pair in zip(own, shape))
        return tuple(size for dimension, size in pairs if isinstance(dimension, Symbol))

    def columns(self, points: Points) -> dict[Term, Any]:
        return dict(zip(self.symbols, points.T))

    def sample(self, ties: Mapping[Symbol, Size]) -> Points:
        """Points of the space at which the tied dimensions follow from the others."""
        free = [symbol for symbol in self.symbols if symbol not in ties]
        grid = spread(free)
        values: dict[Term, Any] = dict(zip(free, grid.T))
        columns = [np.broadcast_to(evaluate(ties.get(s, s), values), len(grid)) for s in self.symbols]
        return self.inside(np.array(columns, np.int64).reshape(len(columns), len(grid)).T)

    def inside(self, points: Points) -> Points:
        lows, highs = [s.low for s in self.symbols], [s.high for s in self.symbols]
        return points[((points >= lows) & (points <= highs)).all(axis=1)]


def space_of(inputs: Sequence[InputSpec]) -> Space:
    symbols: list[Symbol] = []

    def dimension(low: int, high: int, typical: int) -> Size:
        if low == high:
            return low
        symbols.append(Symbol(f"n{len(symbols)}", low, high, typical))
        return symbols[-1]

    dimensions = tuple(tuple(dimension(s.low, s.high, s.typical) for s in spec.spans) for spec in inputs)
    return Space(dimensions, tuple(symbols))


def exhaustible(symbols: Iterable[Symbol]) -> bool:
    return math.prod(s.high - s.low + 1 for s in symbols) <= SEARCHED


def spread(symbols: Sequence[Symbol]) -> Points:
    """Every combination of sizes if there are few enough, and otherwise a seeded sample."""
    lows = np.array([s.low for s in symbols], np.int64)
    counts = np.array([s.high - s.low + 1 for s in symbols], np.int64)
    if exhaustible(symbols):
        return np.indices(tuple(counts)).reshape(len(symbols), int(counts.prod())).T + lows
    # Branches test for small sizes, the ends of a range, and sizes that are equal, so those are favoured.
    random = np.random.default_rng(0)
    shape = SEARCHED // len(symbols), len(symbols)
    uniform, small = (
        random.integers(counts, size=shape),
        (counts ** random.random(shape)).astype(np.int64) - 1,
    )
    points = lows + np.choose(random.integers(4, size=shape), [uniform, small, small * 0, counts - 1])
    copied = np.take_along_axis(points, random.integers(len(symbols), size=shape), axis=1)
    fits = (copied >= lows) & (copied < lows + counts)
    chosen: Points = np.where(fits & (random.random(shape) < random.random((shape[0], 1))), copied, points)
    return chosen


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "floordiv": lambda a, b: a // np.maximum(b, 1),
    "min": np.minimum,
    "max": np.maximum,
    "nonnegative": lambda a: np.where(a >= 0, 1, 0),
    "zero": lambda a: np.where(a == 0, 1, 0),
    "floor": lambda a: np.floor(a).astype(np.int64),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "sqrt": np.sqrt,
}


def evaluate(size: Any, values: dict[Term, Any]) -> Any:
    """A size at many points. `values` has an array for each symbol, and keeps what is worked out."""
    if not isinstance(size, Term):
        return size
    if size not in values:
        args = [evaluate(arg, values) for arg in size.args]
        if isinstance(size, Polynomial):
            values[size] = sum(c * math.prod(values[atom] for atom in m) for m, c in size.terms.items())
        else:
            with np.errstate(all="ignore"):
                values[size] = _OPERATIONS[size.op](*args)
    return values[size]
