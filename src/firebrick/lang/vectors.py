"""Operations across the lanes of a vector."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from firebrick.graph import DType
from firebrick.lang.emitter import assign
from firebrick.lang.values import Value, const, mangle, named_intrinsic, spell, splat


def iota(lanes: int, dtype: DType = DType.int64) -> Value:
    return const(range(lanes), dtype)


def extract(vector: Value, lane: int) -> Value:
    return (
        vector if vector.lanes == 1 else Value(assign(f"extractelement {vector}, i32 {lane}"), vector.dtype)
    )


def assemble(scalars: Sequence[Value]) -> Value:
    """A vector of these lanes."""
    dtype, lanes, vector = scalars[0].dtype, len(scalars), "poison"
    for lane, scalar in enumerate(scalars):
        vector = assign(f"insertelement {spell(dtype, lanes)} {vector}, {scalar}, i32 {lane}")
    return Value(vector, dtype, lanes)


def shuffle(a: Value, b: Value, picks: Sequence[int]) -> Value:
    """The picked lanes of `a` and `b` laid end to end."""
    if len(picks) == 1:
        return extract((a, b)[picks[0] // a.lanes], picks[0] % a.lanes)
    return Value(assign(f"shufflevector {a}, {b}, {const(picks, DType.int32)}"), a.dtype, len(picks))


def fold(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """The lanes combined into a scalar, as a tree, so that the order is the same in every build."""
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = combine(shuffle(vector, vector, range(half)), shuffle(vector, vector, range(half, 2 * half)))
    return vector


def any_lane(mask: Value) -> Value:
    if mask.lanes == 1:
        return mask
    return named_intrinsic(f"vector.reduce.or.{mangle(DType.bool, mask.lanes)}", DType.bool, 1, mask)


def transpose(rows: Sequence[Value]) -> list[Value]:
    """A square block of lanes, transposed by rounds of interleaving."""
    count = len(rows)
    front = [lane // 2 + lane % 2 * count for lane in range(count)]
    back = [pick + count // 2 for pick in front]
    for _ in range(count.bit_length() - 1):
        rows = [shuffle(a, b, picks) for a, b in zip(rows, rows[count // 2 :]) for picks in (front, back)]
    return list(rows)


def repeated(pattern: Value, lanes: int) -> Value:
    """A scalar or a short vector, over and over."""
    if pattern.lanes == 1:
        return splat(pattern, lanes)
    return shuffle(pattern, pattern, [lane % pattern.lanes for lane in range(lanes)])
