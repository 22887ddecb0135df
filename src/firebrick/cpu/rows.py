"""Rewrites a row of float32 in place, for a scaled product. A column of the weights is such a row too."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from operator import add
from typing import TypeAlias

from firebrick import lang
from firebrick.cpu.tile import PAIRED_STEPS, Tile, multiply_add
from firebrick.graph import DType
from firebrick.lang import Pointer, Value, Variable


class Tail(IntEnum):
    """The words that follow a rewritten row's last step."""

    UNIT = 0  # the float32 that its elements are counted in
    CROSS = 1  # the sum of the products within its pairs, which a paired tile has to take away
    PLAIN = 2  # an int32 that is not 0 if it must not be multiplied in pairs


def steps_of(depth: int, tile: Tile) -> int:
    return depth + -depth % PAIRED_STEPS if tile.paired else depth


@dataclass(frozen=True)
class Place:
    """One vector of a row. Only its first `count` lanes lie inside."""

    offset: Value
    count: int
    lanes: int

    @property
    def inside(self) -> Value:
        return lang.iota(self.lanes) < self.count

    def load(self, start: Pointer) -> Value:
        return (start + self.offset).load(self.lanes, None if self.count >= self.lanes else self.inside)


# A term to take of each place, and how to combine those. It starts from 0.
Statistic: TypeAlias = tuple[Callable[[Place], Value], Callable[[Value, Value], Value]]


@dataclass(frozen=True)
class Row:
    address: Pointer
    depth: int  # its elements once it is rewritten
    tile: Tile

    def measure(self, *statistics: Statistic) -> list[Value]:
        zero = lang.const(0, DType.float32, self.tile.lanes)
        totals = [[Variable(zero) for _ in range(PAIRED_STEPS)] for _ in statistics]

        def visit(places: Sequence[Place]) -> None:
            for (term, combine), each in zip(statistics, totals):
                for place, total in zip(places, each):
                    total.set(combine(term(place), total.get()))

        self._in_rounds(self.depth, visit)
        return [
            lang.fold(functools.reduce(combine, (total.get() for total in each)), combine)
            for (_, combine), each in zip(statistics, totals)
        ]

    def write(self, dtype: DType, element: Callable[[Place], Value], unit: Value, plain: Value | int) -> None:
        """`element` must give zeros outside the row."""
        steps = steps_of(self.depth, self.tile)
        target, cross = self.address.cast(dtype), Variable(lang.const(0, dtype, self.tile.lanes))

        def visit(places: Sequence[Place]) -> None:
            values = [element(place) for place in places]
            for place, value in zip(places, values):
                (target + place.offset).store(value)
            if self.tile.paired:
                cross.set(multiply_add(_every_third(values, 0), _every_third(values, 1), cross.get()))

        self._in_rounds(steps, visit)
        self.address[steps + Tail.UNIT] = unit
        target[steps + Tail.CROSS] = lang.fold(cross.get(), add)
        self.address.cast(DType.int32)[steps + Tail.PLAIN] = plain

    def _in_rounds(self, length: int, visit: Callable[[Sequence[Place]], None]) -> None:
        """Three vectors at a time, so that no pair is split between rounds."""
        lanes = self.tile.lanes
        step = PAIRED_STEPS * lanes
        whole = self.depth // step * step
        with lang.loop(whole, step=step) as start:
            visit([Place(start + offset, lanes, lanes) for offset in range(0, step, lanes)])
        if whole < length:
            visit([Place(lang.integer(at), self.depth - at, lanes) for at in range(whole, length, lanes)])


def square(x: Value) -> Value:
    return x * x


def _every_third(vectors: Sequence[Value], first: int) -> Value:
    """Of up to three vectors laid end to end, with zeros after them."""
    lanes = vectors[0].lanes
    a, b, c = [*vectors, *[lang.const(0, vectors[0].dtype, lanes)] * (PAIRED_STEPS - len(vectors))]
    picks = range(first, PAIRED_STEPS * lanes, PAIRED_STEPS)
    front = lang.shuffle(a, b, [pick % (2 * lanes) for pick in picks])
    return lang.shuffle(front, c, [n if pick < 2 * lanes else pick - lanes for n, pick in enumerate(picks)])
