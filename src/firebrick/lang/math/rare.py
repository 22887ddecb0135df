"""Slow paths for rare arguments. Each is written once per module, so that the common path stays small."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from firebrick.graph import DType
from firebrick.lang.control import loop, when
from firebrick.lang.emitter import Emitter, assign, current, writing
from firebrick.lang.memory import Pointer, Variable, stack
from firebrick.lang.values import Value, const, mangle, select, spell
from firebrick.lang.vectors import any_lane


def patched(usual: Value, rare: Value, name: str, slow: Callable[..., Value], *arguments: Value) -> Value:
    """`usual`, with the scalar function `slow` of the arguments in the rare lanes. It must accept any."""
    result = Variable(usual)
    with when(any_lane(rare)):
        callee = _by_lane(f"{name}.{mangle(usual.dtype, usual.lanes)}", slow, arguments)
        called = assign(f"call {usual.type} {callee}({', '.join(map(str, arguments))})")
        result.set(select(rare, Value(called, usual.dtype, usual.lanes), usual))
    return result.get()


def _by_lane(name: str, scalar: Callable[..., Value], like: Sequence[Value]) -> str:
    shared = current().declarations
    if name not in shared:
        parameters = [Value(f"%p{n}", value.dtype, value.lanes) for n, value in enumerate(like)]
        dtype, lanes = like[0].dtype, like[0].lanes
        emitter = Emitter(current().features, shared)
        with writing(emitter):
            spilled = [stack(dtype, lanes) for _ in parameters]
            for memory, parameter in zip(spilled, parameters):
                memory.store(parameter)
            with loop(lanes) as lane:
                spilled[0][lane] = scalar(*(memory[lane] for memory in spilled))
            result = spilled[0].load(lanes)
        lines = "\n".join([*emitter.allocations, *emitter.lines, f"ret {result}"])
        heading = f"define internal {result.type} @{name}({', '.join(map(str, parameters))})"
        shared[name] = f"{heading} cold noinline #0 {{\n{lines}\n}}"
    return f"@{name}"


def table(name: str, values: Sequence[int], dtype: DType) -> Pointer:
    listed = ", ".join(str(const(value, dtype)) for value in values)
    text = f"@{name} = internal constant [{len(values)} x {spell(dtype)}] [{listed}]"
    current().declarations.setdefault(name, text)
    return Pointer(f"@{name}", dtype)
