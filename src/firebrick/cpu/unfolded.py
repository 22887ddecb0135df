"""Convolution as a matmul whose rows are the windows, which are gathered as the rows are staged.

That reads each pixel once for every tap. In return it stages no halo, fills tiles on narrow maps, and may use
the matmuls that need fewer multiplications.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from firebrick.cpu import machine as limits
from firebrick.cpu.machine import Machine
from firebrick.cpu.matmul import choose_method, deepest_slice, matmul
from firebrick.cpu.sliding import Problem
from firebrick.graph import Shape, sizes
from firebrick.plan.program import Stored
from firebrick.tensor import Expr, Tensor, compute
from firebrick.tensor.expr import new_axes

# To gather a vector of a window, past the tests for padding.
GATHER_CYCLES = 2
# Each is a kernel to build.
MOST_SLICES = 9


def _slices(machine: Machine, problem: Problem) -> list[range]:
    """Runs of taps, each shallow enough for one product."""
    taps = math.prod(window.taps for window in problem.windows)
    fitting = max(deepest_slice(machine, problem.image.dtype) // sizes.high(problem.channels), 1)
    length = math.ceil(taps / math.ceil(taps / fitting))
    return [range(start, min(start + length, taps)) for start in range(0, taps, length)]


def _tap_and_channel(problem: Problem, taps: range, step: sizes.Size) -> tuple[Shape, sizes.Size]:
    tap = sizes.unflatten(taps.start + step // problem.channels, [window.taps for window in problem.windows])
    return tap, step % problem.channels


def _weights(problem: Problem, taps: range) -> Tensor:
    def element(at: Shape) -> Expr:
        tap, channel = _tap_and_channel(problem, taps, at[0])
        return problem.filters[(0, *tap, channel, at[1])]

    return compute((len(taps) * problem.channels, problem.columns), element)


def _windows(problem: Problem, taps: range) -> Tensor:
    def element(at: Shape) -> Expr:
        tap, channel = _tap_and_channel(problem, taps, at[-1])
        index = tuple(i * w.stride + t * w.dilation - w.padding for i, t, w in zip(at, tap, problem.windows))
        return problem.zero_outside(index, problem.image[(*index, 0, channel)])

    return compute((*problem.outputs, len(taps) * problem.channels), element)


def unfolded(machine: Machine, problem: Problem) -> Tensor:
    image, shape = problem.image, (*problem.outputs, problem.columns)
    # Each pixel is read many times, so its channels had better lie side by side.
    axes, index = new_axes(image.shape)
    problem = replace(problem, image=Tensor(image.shape, image.dtype, Stored(axes, image[index])))
    parts = [
        matmul(machine, shape, _windows(problem, taps), _weights(problem, taps))
        for taps in _slices(machine, problem)
    ]
    total = functools.reduce(lambda a, b: compute(shape, lambda at: a[at] + b[at]), parts)
    return compute((*problem.outputs, 1, problem.columns), lambda at: total[(*at[:-2], at[-1])])


def unfolded_cycles(machine: Machine, problem: Problem) -> float:
    slices, lanes = _slices(machine, problem), machine.lanes(problem.image.dtype)
    if problem.groups != 1 or sizes.high(problem.channels) < lanes or len(slices) > MOST_SLICES:
        return math.inf
    rows = sizes.product(problem.outputs)
    method = choose_method(machine, rows, _weights(problem, slices[0]))
    depth = sizes.high(problem.depth)
    products = method.cycles * depth / (len(slices[0]) * sizes.high(problem.channels))
    fetching = method.weight_bytes * depth * sizes.high(problem.columns) / limits.MEMORY_BYTES_PER_CYCLE
    return limits.overlapped(
        max(sizes.typical(rows), 1) * (products + GATHER_CYCLES * depth / lanes), fetching
    )
