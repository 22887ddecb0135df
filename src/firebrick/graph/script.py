"""What the driver does between a model's straight runs. It comes from the graph, and is cached.

Steps pass values in numbered slots, each of which holds a contiguous array or a Python integer.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any, TypeAlias

from firebrick.graph.dtypes import DType
from firebrick.graph.frozen import frozen

Slots: TypeAlias = "tuple[int, ...]"

_OVERLOAD = re.compile(r"(aten|torchvision)\.\w+\.\w+", re.ASCII)
# Operators that touch files, the terminal or torch's own state, or that do not check their indices.
_FORBIDDEN = re.compile(r"file|print|\.save|seed|unsafe|_reshape_alias|_test_")


@frozen
class Run:
    """Call a native function, with the slots that `Script.wirings` gives it."""

    function: int


@frozen
class Read:
    """The integer in an array of one element, which must lie in `low..high`."""

    target: int
    source: int
    low: int
    high: int
    origin: str


@frozen
class Measure:
    """The size of an array along one dimension."""

    target: int
    source: int
    dimension: int


@frozen
class Load:
    target: int
    weight: str


@frozen
class Seed:
    """An int64 array of one element, with new random bits."""

    target: int


@frozen
class Reinterpret:
    """A complex array as a real one with a last dimension of 2, or the reverse."""

    target: int
    source: int
    to_complex: bool


@frozen
class Held:
    """An argument of a fallback that lies in a slot. A `scalar` is passed as a Python number."""

    slot: int
    scalar: bool


@frozen
class Expected:
    """Where a result of a fallback goes, and what it must be. `None` is a size defined by data."""

    slot: int
    dtype: DType
    shape: tuple[int | Held | None, ...]


@frozen
class Fallback:
    """Run an operator in torch."""

    op: str
    origin: str
    arguments: tuple[tuple[str, Any], ...]  # plain values, `Held`s, and tuples of those, by name
    results: tuple[Expected, ...]


@frozen
class Routine:
    steps: tuple[Step, ...]
    results: Slots


@frozen
class If:
    condition: int
    then: Routine
    otherwise: Routine
    results: Slots


@frozen
class Loop:
    """`carried` starts as `initial`, and takes the body's results for as long as the condition holds."""

    initial: Slots
    carried: Slots
    condition: Routine
    body: Routine


Step: TypeAlias = "Run | Read | Measure | Load | Seed | Reinterpret | Fallback | If | Loop"


@frozen
class Wiring:
    arguments: Slots
    results: Slots


@frozen
class Script:
    """The inputs and the state fill the first slots. Function 0 checks them against the variant."""

    main: Routine
    wirings: tuple[Wiring, ...]

    @property
    def fallbacks(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.op for step in all_steps(self.main) if isinstance(step, Fallback)))


def may_fall_back(op: str) -> bool:
    """Whether a file may name this operator for torch to run. Its schema is checked too, before it runs."""
    return _OVERLOAD.fullmatch(op) is not None and not _FORBIDDEN.search(op)


def all_steps(routine: Routine) -> Iterator[Step]:
    """Every step, nested ones included."""
    for step in routine.steps:
        yield step
        for member in vars(step).values():
            if isinstance(member, Routine):
                yield from all_steps(member)


_RECORDS = (Run, Read, Measure, Load, Seed, Reinterpret, Held, Expected, Fallback, Routine, If, Loop, Wiring)
_MAKERS: dict[str, Any] = {kind.__name__: kind for kind in (*_RECORDS, Script, complex)}
_MAKERS["DType"] = DType.__getitem__


def encode(value: Any) -> Any:
    """A script as values that `json` can write."""
    if isinstance(value, tuple):
        return [encode(item) for item in value]
    if isinstance(value, DType):
        return {"DType": [value.name]}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if is_dataclass(value):
        return {type(value).__name__: [encode(getattr(value, member.name)) for member in fields(value)]}
    return value


def decode(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(decode, data))
    if isinstance(data, dict):
        ((kind, members),) = data.items()
        return _MAKERS[kind](*decode(members))
    return data
