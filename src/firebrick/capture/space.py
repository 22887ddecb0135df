"""The sizes that a model may be called at, and size expressions evaluated at many of them at once."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firebrick.capture.calls import Calls
from firebrick.graph import Shape, Size, Symbol
from firebrick.graph.signature import Leaf, Nest, Span, Tree
from firebrick.graph.sizes import Polynomial
from firebrick.graph.terms import Term

Point = tuple[int, ...]  # a size for each symbol
Points = NDArray[np.int64]  # a row for each point

# How many points are searched for each purpose. A space of no more than this is searched in full.
SEARCHED = 1 << 19
# This many tensors of one argument, whose sizes agree in every example, are taken to be a cache.
_CACHE_TENSORS = 4


@dataclass(frozen=True)
class Space:
    dimensions: tuple[Shape, ...]
    symbols: tuple[Symbol, ...]

    def shapes(self, point: Point) -> tuple[tuple[int, ...], ...]:
        sizes: dict[Size, int] = dict(zip(self.symbols, point))
        return tuple(tuple(d if isinstance(d, int) else sizes[d] for d in shape) for shape in self.dimensions)

    def point(self, shapes: Sequence[Sequence[int]]) -> Point:
        sizes = dict(pair for own, shape in zip(self.dimensions, shapes) for pair in zip(own, shape))
        return tuple(sizes[symbol] for symbol in self.symbols)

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


def space_of(calls: Calls) -> Space:
    """Each dynamic dimension has a symbol of its own, except that the layers of a cache share theirs."""
    owners = {position: p.name for p in calls.parameters for position in _positions(p.tree)}
    roles = {
        (i, dim): (owners[i], dim, len(spec.spans), tuple(shapes[i][dim] for shapes in calls.shapes))
        for i, spec in enumerate(calls.inputs)
        for dim in range(len(spec.spans))
    }
    counts = Counter(roles.values())
    symbols: dict[Hashable, Symbol] = {}

    def dimension(place: tuple[int, int], span: Span) -> Size:
        if span.low == span.high:
            return span.low
        key = roles[place] if counts[roles[place]] >= _CACHE_TENSORS else place
        return symbols.setdefault(key, Symbol(f"n{len(symbols)}", span.low, span.high, span.typical))

    dimensions = tuple(
        tuple(dimension((i, dim), span) for dim, span in enumerate(spec.spans))
        for i, spec in enumerate(calls.inputs)
    )
    return Space(dimensions, tuple(symbols.values()))


def _positions(tree: Tree) -> list[int]:
    if isinstance(tree, Nest):
        return [position for item in tree.items for position in _positions(item)]
    return [tree.position] if isinstance(tree, Leaf) else []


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
