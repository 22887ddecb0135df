"""Runs a script: the control flow, the sizes and the fallbacks between a model's native functions."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from firebrick.errors import InputError
from firebrick.graph import script
from firebrick.graph.frozen import frozen
from firebrick.runtime.fallback import run_fallback

# Takes contiguous arrays and integers. Returns new arrays, or None if the arguments miss a shape or a guard.
Native: TypeAlias = "Callable[..., Sequence[Any] | None]"


class Memory(Protocol):
    """Where a model's arrays lie."""

    def put(self, array: NDArray[Any]) -> Any: ...

    def get(self, value: Any) -> NDArray[Any]: ...

    def reinterpreted(self, value: Any, to_complex: bool) -> Any:
        """Real pairs as complex numbers, or the reverse. `None` if they are not complex to begin with."""


class HostMemory:
    def put(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def get(self, value: NDArray[Any]) -> NDArray[Any]:
        return value

    def reinterpreted(self, value: NDArray[Any], to_complex: bool) -> NDArray[Any] | None:
        if to_complex:
            return value.view(np.result_type(value, np.complex64))[..., 0]
        return value[..., None].view(value.real.dtype) if value.dtype.kind == "c" else None


class _Missed(Exception):
    """The arguments are meant for another variant."""


@frozen
class Driver:
    """Is called as one native function would be. Each call has its own slots, so threads share nothing."""

    program: script.Script
    functions: Sequence[Native]
    weights: Mapping[str, Any]
    memory: Memory

    def __call__(self, *arguments: Any) -> tuple[Any, ...] | None:
        try:
            return tuple(self._follow(self.program.main, dict(enumerate(arguments))))
        except _Missed:
            return None

    def _follow(self, routine: script.Routine, slots: dict[int, Any]) -> list[Any]:
        for step in routine.steps:
            slots.update(self._take(step, slots))
        return [slots[slot] for slot in routine.results]

    def _take(self, step: script.Step, slots: dict[int, Any]) -> Iterable[tuple[int, Any]]:
        """The slots that a step fills."""
        match step:
            case script.Run(function):
                wiring = self.program.wirings[function]
                results = self.functions[function](*[slots[slot] for slot in wiring.arguments])
                if results is None:
                    raise InputError("A size that depends on data is too large.") if function else _Missed
                return zip(wiring.results, results)
            case script.Read(target, source, low, high, origin):
                value = int(slots[source].item())
                if not low <= value <= high:
                    raise InputError(f"{origin}: a value from the data is not an integer in {low} to {high}.")
                return [(target, value)]
            case script.Measure(target, source, dimension):
                return [(target, slots[source].shape[dimension])]
            case script.Load(target, weight):
                return [(target, self.weights[weight])]
            case script.Seed(target):
                # The kernel's generator has no state in this process for threads or a fork to repeat.
                return [(target, self.memory.put(np.frombuffer(os.urandom(8), np.int64).reshape(()).copy()))]
            case script.Reinterpret(target, source):
                if (viewed := self.memory.reinterpreted(slots[source], step.to_complex)) is None:
                    raise _Missed
                return [(target, viewed)]
            case script.Fallback():
                arrays = run_fallback(step, slots, self.memory.get)
                return zip((result.slot for result in step.results), map(self.memory.put, arrays))
            case script.If(condition, then, otherwise, targets):
                return zip(targets, self._follow(then if slots[condition].item() else otherwise, slots))
            case script.Loop(initial, carried, condition, body):
                slots.update(zip(carried, [slots[slot] for slot in initial]))
                while self._follow(condition, slots)[0].item():
                    slots.update(zip(carried, self._follow(body, slots)))
                return ()
