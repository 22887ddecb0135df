"""`control.if` and `control.loop`. The driver decides; each block is a routine of its own.

Whatever a block reads from outside is computed before it, so that it is computed once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from firebrick.errors import CompileError
from firebrick.graph import DType, Size, script, sizes
from firebrick.ops.recorder import recorder
from firebrick.ops.registry import operator
from firebrick.ops.scalars import Number, nonzero, sole_element
from firebrick.ops.values import Value, dtype_of, is_scalar, packed, unpacked
from firebrick.tensor import Expr, Tensor, compute, require


@dataclass(frozen=True)
class Closure:
    """A block, and the values of the outer names that it refers to."""

    lower: Callable[[Sequence[Value]], list[Value]]
    captured: tuple[Value, ...]


def _tensors_in(values: Sequence[Value]) -> list[Tensor]:
    """The real tensors that the values consist of, or are read from."""
    return [t for v in values for t in ([v] if isinstance(v, Tensor) else packed(v).form.operands)]


def _as_flag(condition: Value) -> Tensor:
    flag = packed(condition)
    return compute((), lambda _: sole_element(flag).to(DType.bool))


def _check_alike(first: Sequence[Value], second: Sequence[Value], what: str) -> None:
    def kind(value: Value) -> str:
        rank = "number" if is_scalar(value) else f"tensor of rank {packed(value).rank}"
        return f"{dtype_of(value)} {rank}"

    kinds = [[kind(value) for value in values] for values in (first, second)]
    if kinds[0] != kinds[1]:
        raise CompileError(f"{what} must be alike, but they are {kinds[0]} and {kinds[1]}")


@operator("control.if")
def branch(
    condition: Number | Tensor, then: Closure, otherwise: Closure, operands: Sequence[Any]
) -> list[Value]:
    known: Size | None = None if isinstance(condition, Tensor | Expr) else nonzero(condition)
    if isinstance(known, int):
        return (then if known else otherwise).lower(operands)
    steps = recorder()
    (flag,) = steps.cut([_as_flag(condition)], _tensors_in([*operands, *then.captured, *otherwise.captured]))
    outcomes: list[list[Value]] = []

    def lower(block: Closure) -> list[Tensor]:
        outcomes.append(block.lower(operands))
        return [packed(value) for value in outcomes[-1]]

    routines = steps.routine(lambda: lower(then)), steps.routine(lambda: lower(otherwise))
    _check_alike(outcomes[0], outcomes[1], "the results of both branches")
    slots = tuple(steps.new_slot() for _ in outcomes[0])
    steps.steps.append(script.If(flag, *routines, slots))

    def joined(slot: int, a: Value, b: Value) -> Value:
        if a is b:
            return a
        shape = [m if m == n else None for m, n in zip(packed(a).shape, packed(b).shape)]
        return unpacked(steps.measured(slot, shape, packed(a).dtype), a)

    return list(map(joined, slots, *outcomes))


@operator("control.loop")
def repeat(condition: Closure, body: Closure, carried: Sequence[Any], operands: Sequence[Any]) -> list[Value]:
    steps = recorder()
    start = [packed(value) for value in carried]
    initial = steps.cut(start, _tensors_in([*operands, *condition.captured, *body.captured]))
    slots = tuple(steps.new_slot() for _ in carried)

    def current() -> list[Value]:
        held = (steps.given(slot, tensor.shape, tensor.dtype) for slot, tensor in zip(slots, start))
        return list(map(unpacked, held, carried))

    def test() -> list[Tensor]:
        (flag,) = condition.lower([*current(), *operands])
        return [_as_flag(flag)]

    def update() -> list[Tensor]:
        values = body.lower([*current(), *operands])
        _check_alike(carried, values, "the values that a loop carries in and out")
        tensors = [packed(value) for value in values]
        for before, after in zip(start, tensors):
            for m, n in zip(before.shape, after.shape):
                require(sizes.equal(m, n), "a tensor that a loop carries must keep its shape")
        return tensors

    loop = script.Loop(initial, slots, steps.routine(test), steps.routine(update))
    steps.steps.append(loop)
    return current()
