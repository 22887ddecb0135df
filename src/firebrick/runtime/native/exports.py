"""What the entry needs from each function besides its body: its checks, its sizes, its manifest."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from functools import partial

from firebrick.graph import DType, Size, Symbol
from firebrick.lang import Module, Pointer, PointerTo, Sizes, Value, integer, leave, stack, when
from firebrick.runtime.body import MAX_THREADS, Body, Frame
from firebrick.runtime.function import Manifest
from firebrick.runtime.layout import INTEGER
from firebrick.runtime.native.foreign import WORD, words
from firebrick.tensor import Function, Tensor

# What `measure` returns. An unmet requirement counts down from -1.
FITS, MISSES = 0, 1

# `measure` is given two words per parameter: its data or its value, and the address of its shape.
GIVEN_WORDS = 2


class Need(IntEnum):
    """The words that `measure` fills in. From `SHAPES` on come the sizes of each result."""

    SCRATCH_BYTES = 0
    LOCAL_BYTES = 1
    NANOSECONDS = 2
    SHAPES = 3


def export_function(module: Module, name: str, function: Function, body: Body) -> Manifest:
    results_at = Frame.VALUES + sum(isinstance(parameter, Tensor) for parameter in function.parameters)
    symbols_at = results_at + len(function.results)
    frame_words = symbols_at + len(body.symbols)
    need_words = Need.SHAPES + sum(result.rank for result in function.results)

    array = PointerTo(WORD)
    measure = partial(_measure, function, body, symbols_at)
    module.define(f"{name}_measure", [array] * 3, measure, WORD, exported=True)
    module.define(
        f"{name}_prepare", [WORD] * 3 + [array], partial(_prepare, body, frame_words), exported=True
    )
    module.define(f"{name}_run", [array], body.run, exported=True)
    return Manifest(
        name=name,
        parameters=[_kind(parameter) for parameter in function.parameters],
        results=[_kind(result) for result in function.results],
        results_at=results_at,
        frame_words=frame_words,
        work_words=frame_words + GIVEN_WORDS * len(function.parameters) + need_words,
        weights=body.weights,
        constant_bytes=body.constant_bytes,
        prepare_scratch_bytes=body.prepare_scratch_bytes,
        max_threads=MAX_THREADS if body.shares else 1,
        failures=body.failures,
        requirements=[requirement.message for requirement in function.requirements],
        kernels=[(kernel.label, kernel.origins) for kernel in body.kernels],
    )


def _kind(value: Tensor | Symbol) -> tuple[str, int]:
    return (value.dtype.name, value.rank) if isinstance(value, Tensor) else (DType.int64.name, INTEGER)


def _measure(
    function: Function, body: Body, symbols_at: int, given: Pointer, frame: Pointer, needs: Pointer
) -> Value:
    """Check the arguments' sizes, fill in their part of the frame, and say what the call needs."""
    observed: list[tuple[Size, Value]] = []
    data: list[Value] = []
    for position, parameter in enumerate(function.parameters):
        pair = given + GIVEN_WORDS * position
        if isinstance(parameter, Tensor):
            data.append(pair[0])
            shape = words(pair[1])
            observed += [(size, shape[dimension]) for dimension, size in enumerate(parameter.shape)]
        else:
            observed.append((parameter, pair[0]))

    known = _bind_symbols(observed)
    for size, value in observed:
        _leave_unless(known.size(size).eq(value), MISSES)
    for guard in function.guards:
        _leave_unless(known.condition(guard), MISSES)
    for position, requirement in enumerate(function.requirements):
        _leave_unless(known.condition(requirement.condition), -1 - position)

    needed = [body.scratch_bytes, body.local_bytes, body.nanoseconds]
    needed += [size for result in function.results for size in result.shape]
    _store(frame + Frame.VALUES, data)
    _store(frame + symbols_at, [known.size(symbol) for symbol in body.symbols])
    _store(needs, [known.size(size) for size in needed])
    return integer(FITS)


def _bind_symbols(observed: Sequence[tuple[Size, Value]]) -> Sizes:
    """Ranges are checked before any arithmetic, since all of it was simplified on the strength of them."""
    values: dict[Symbol, Value] = {}
    for size, value in observed:
        if isinstance(size, Symbol) and size not in values:
            _leave_unless((value >= size.low) & (value <= size.high), MISSES)
            values[size] = value
    return Sizes(values)


def _leave_unless(condition: Value, verdict: int) -> None:
    with when(~condition):
        leave(integer(verdict))


def _store(destination: Pointer, values: Sequence[Value]) -> None:
    for position, value in enumerate(values):
        destination[position] = value


def _prepare(
    body: Body, frame_words: int, constants: Value, weights: Value, scratch: Value, failure: Pointer
) -> None:
    frame = stack(WORD, frame_words)
    _store(frame, [integer(0)] * Frame.VALUES)
    frame[Frame.CONSTANTS], frame[Frame.WEIGHTS], frame[Frame.SCRATCH] = constants, weights, scratch
    frame[Frame.THREADS] = 1
    body.prepare(frame)
    _store(failure, [frame[word] for word in (Frame.FAILURE, Frame.BAD_INDEX, Frame.BAD_EXTENT)])
