"""Filtering in one dimension with fewer multiplications: the Toom-Cook algorithms behind Winograd's method.

`outputs = A @ ((G @ taps) * (B @ inputs))`, where the matrices evaluate and interpolate polynomials.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TypeAlias

from firebrick import lang
from firebrick.lang import Value

Matrix: TypeAlias = "tuple[tuple[Fraction, ...], ...]"

# By the count of finite points, in eighths: the pairs of opposite points that were found to give the least
# `Algorithm.noise`. An odd count adds zero, and infinity is always used too.
EIGHTHS = {
    2: (8,),
    3: (8,),
    4: (3, 10),
    5: (5, 12),
    6: (2, 7, 14),
    7: (4, 8, 16),
    8: (2, 5, 9, 18),
    9: (3, 7, 10, 19),
    10: (2, 5, 7, 11, 21),
}


@dataclass(frozen=True)
class Algorithm:
    """A long filter is cut into `sections` as long as a tile, which all share the transformed inputs."""

    inputs: Matrix  # B
    taps: Matrix  # G
    outputs: Matrix  # A
    sections: int = 1

    @property
    def points(self) -> int:
        return len(self.inputs)

    @property
    def width(self) -> int:
        """The outputs of one tile."""
        return len(self.outputs)

    @functools.cached_property
    def noise(self) -> float:
        """How many times over it amplifies rounding errors, as a root mean square over the outputs."""
        sizes = [
            sum(b * b for b in left) * sum(g * g for g in right)
            for left, right in zip(self.inputs, self.taps)
        ]
        squares = sum(a * a * size for row in self.outputs for a, size in zip(row, sizes))
        return math.sqrt(squares / self.width / len(self.taps[0]))

    @property
    def span(self) -> int:
        """The inputs of one tile."""
        return len(self.inputs[0])


def _matrix(rows: Sequence[Sequence[Fraction | int]]) -> Matrix:
    return tuple(tuple(map(Fraction, row)) for row in rows)


def _with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
    coefficients = [Fraction(1)]
    for root in roots:
        padded = [Fraction(0), *coefficients, Fraction(0)]
        coefficients = [a - root * b for a, b in itertools.pairwise(padded)]
    return coefficients


@functools.cache
def toom_cook(width: int, taps: int) -> Algorithm:
    if taps == 1:
        identity = _matrix([[i == j for j in range(width)] for i in range(width)])
        return Algorithm(identity, _matrix([[1]] * width), identity)
    count = width + taps - 2
    points = [Fraction(0)] * (count % 2) + [Fraction(sign * n, 8) for n in EIGHTHS[count] for sign in (1, -1)]
    others = [[q for q in points if q != p] for p in points]
    inputs = [[*_with_roots(roots), Fraction(0)] for roots in others] + [[*_with_roots(points)]]
    filters = [
        [p**k / math.prod(p - q for q in roots) for k in range(taps)] for p, roots in zip(points, others)
    ]
    outputs: list[list[Fraction | int]] = [[*(p**i for p in points), i == width - 1] for i in range(width)]
    return Algorithm(
        _matrix(inputs), _matrix([*filters, [k == taps - 1 for k in range(taps)]]), _matrix(outputs)
    )


def strided(width: int, taps: int, stride: int) -> Algorithm:
    """Every `stride`th tap makes a filter of its own over every `stride`th input. Their outputs add up."""
    phases = [toom_cook(width, len(range(phase, taps, stride))) for phase in range(min(stride, taps))]

    def spread(matrices: list[Matrix], length: int) -> Matrix:
        return _matrix(
            [
                [row[i // stride] if i % stride == phase else 0 for i in range(length)]
                for phase, matrix in enumerate(matrices)
                for row in matrix
            ]
        )

    outputs = [list(itertools.chain(*rows)) for rows in zip(*(phase.outputs for phase in phases))]
    span = (width - 1) * stride + taps
    return Algorithm(
        spread([p.inputs for p in phases], span), spread([p.taps for p in phases], taps), _matrix(outputs)
    )


def algorithms(taps: int, stride: int, most_points: int, sectioned: bool) -> Iterator[Algorithm]:
    """The ways to apply a filter, none of which interpolates through more than so many points."""
    longest = -(-taps // stride)
    for width in range(2, most_points - longest + 2) if taps > 1 else (1,):
        yield strided(width, taps, stride)
    for width in range(3, min(taps, (most_points + 1) // 2 + 1)) if sectioned and stride == 1 else ():
        yield replace(toom_cook(width, width), sections=-(-taps // width))


def transform(matrix: Matrix, values: Sequence[Value]) -> list[Value]:
    """`matrix @ values`. Rows or columns that differ only in signs, from opposite points, share work."""
    rows, values = [list(row) for row in matrix], list(values)
    for j in range(len(values) - 1):
        if _are_twins([row[j] for row in rows], [row[j + 1] for row in rows]):
            values[j : j + 2] = values[j] + values[j + 1], values[j] - values[j + 1]
            for row in rows:
                row[j : j + 2] = (row[j] + row[j + 1]) / 2, (row[j] - row[j + 1]) / 2
    results: list[Value] = []
    while len(results) < len(rows):
        row, *following = rows[len(results) : len(results) + 2]
        if following and _are_twins(row, following[0]):
            even = _combine([(a + b) / 2 for a, b in zip(row, following[0])], values)
            odd = [(a - b) / 2 for a, b in zip(row, following[0])]
            scale = next(c for c in reversed(odd) if c)
            unscaled = _combine([c / scale for c in odd], values)
            results += [_combine([1, sign * scale], [even, unscaled]) for sign in (1, -1)]
        else:
            results.append(_combine(row, values))
    return results


def _are_twins(a: Sequence[Fraction], b: Sequence[Fraction]) -> bool:
    signs = {x == y for x, y in zip(a, b) if x}
    return len(signs) == 2 and all(abs(x) == abs(y) for x, y in zip(a, b))


def _combine(weights: Sequence[Fraction | int], values: Sequence[Value]) -> Value:
    (weight, total), *rest = sorted(
        ((w, v) for w, v in zip(weights, values) if w), key=lambda term: term[0] != 1
    )
    total = total if weight == 1 else total * float(weight)
    for weight, value in rest:
        total = (
            total + value
            if weight == 1
            else total - value
            if weight == -1
            else lang.fma(value, float(weight), total)
        )
    return total
