"""Leaves a node to torch, in its place among the straight runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from firebrick.errors import CompileError
from firebrick.graph import Size, Sym, TensorType, script
from firebrick.graph.reals import Real
from firebrick.ops.recorder import recorder
from firebrick.ops.values import PARTS, Complex, Truth, Value, is_scalar, packed, parted
from firebrick.tensor import Expr, Tensor
from firebrick.tensor.context import current_origin

_COMPUTED = (Tensor, Complex, Truth, Sym, Real, Expr)


def _reinterpreted(slot: int, *, to_complex: bool) -> int:
    """A slot with the complex array of this one as real pairs, or the reverse."""
    target = recorder().new_slot()
    recorder().steps.append(script.Reinterpret(target, slot, to_complex))
    return target


def _computed_in(argument: Any) -> list[Value]:
    if isinstance(argument, tuple):
        return [value for item in argument for value in _computed_in(item)]
    return [argument] if isinstance(argument, _COMPUTED) else []


def fall_back(op: str, arguments: Mapping[str, Any], types: tuple[TensorType, ...]) -> list[Value]:
    if not script.may_fall_back(op):
        raise CompileError("it has no lowering, and is not an operator that may be left to torch")
    if "device" in arguments or "pin_memory" in arguments:
        raise CompileError("a graph may not name a device")
    steps = recorder()
    shapes = tuple(kind.shape for kind in types)
    values = list(dict.fromkeys(_computed_in((*arguments.values(), shapes))))
    slots = steps.cut([packed(value) for value in values])
    held = {
        value: script.Held(handed_out(slot, value), is_scalar(value)) for value, slot in zip(values, slots)
    }

    def passed(argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple(map(passed, argument))
        return held[argument] if isinstance(argument, _COMPUTED) else argument

    results = tuple(script.Expected(steps.new_slot(), kind.dtype, passed(kind.shape)) for kind in types)
    named = tuple((name, passed(argument)) for name, argument in arguments.items())
    steps.steps.append(script.Fallback(op, str(current_origin()), named, results))
    return [received(result.slot, kind) for result, kind in zip(results, types)]


def handed_out(slot: int, value: Value) -> int:
    """The slot of a packed value, as the world outside takes it."""
    return _reinterpreted(slot, to_complex=True) if isinstance(value, Complex) else slot


def received(slot: int, kind: TensorType) -> Tensor | Complex:
    """The array in a slot, as a value."""
    if kind.dtype not in PARTS:
        return recorder().measured(slot, kind.shape, kind.dtype)
    shape: tuple[Size | None, ...] = (*kind.shape, 2)
    return parted(recorder().measured(_reinterpreted(slot, to_complex=False), shape, PARTS[kind.dtype]))
