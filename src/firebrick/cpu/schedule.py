"""Chooses how a CPU computes each form that is not a plain map."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping

from firebrick.cpu.attention import attention
from firebrick.cpu.depthwise import depthwise
from firebrick.cpu.direct import direct
from firebrick.cpu.expanded import expanded, find_expansion
from firebrick.cpu.machine import Machine
from firebrick.cpu.methods import convolution
from firebrick.cpu.quantised import LEAST_DEPTH, can_quantise, quantised
from firebrick.cpu.sequential import Scanning, Scattering
from firebrick.cpu.sliding import Problem, Sliding, Window
from firebrick.cpu.sorting import Sorting
from firebrick.cpu.tile import MAX_ROWS
from firebrick.graph import Shape, sizes
from firebrick.plan.plain import attention_by_rows
from firebrick.plan.program import Schedule
from firebrick.tensor import Expr, Function, Tensor, compute, constant, reduce
from firebrick.tensor.forms import Attention, Convolution, Form, Matmul, Scan, Scatter, Sort

# With no more rows than this, packing a right operand that changes in every call costs more than it saves.
UNPACKED_ROWS = 2
# The rows and columns that the second-level cache should hold at the full depth, with room to spare.
SLICE_ELEMENTS = 160
# Each slice is a kernel to build.
MOST_SLICES = 64


def scheduler(machine: Machine, function: Function) -> Schedule:
    readers, stack = Counter(function.results), list(set(function.results))
    while stack:
        for operand in stack.pop().form.operands:
            stack += [] if readers[operand] else [operand]
            readers[operand] += 1
    return functools.partial(_schedule, machine, readers)


def _schedule(machine: Machine, readers: Mapping[Tensor, int], tensor: Tensor) -> Form:
    form = tensor.form
    if 0 in tensor.shape or (not isinstance(form, Scatter) and any(0 in x.shape for x in form.operands)):
        return compute(tensor.shape, lambda _: constant(0, tensor.dtype)).form
    match form:
        case Matmul():
            return _matmul(machine, tensor.shape, form.left, form.right).form
        case Convolution():
            return _convolution(machine, readers, tensor.shape, form).form
        case Attention():
            few = sizes.high(tensor.shape[-2]) <= UNPACKED_ROWS
            return attention_by_rows(form).form if few else attention(machine, form)
        case Scan():
            return Scanning(form.source, form.combine)
        case Scatter():
            return Scattering(form.base, form.positions, form.values, form.combine)
        case Sort():
            return Sorting(form.keys, form.descending)
    raise AssertionError(f"no schedule for {type(form).__name__}")


def _result(routine: Sliding) -> Tensor:
    problem = routine.problem
    return Tensor((*problem.outputs, problem.groups, problem.columns), problem.image.dtype, routine)


def _matmul(machine: Machine, shape: Shape, left: Tensor, right: Tensor) -> Tensor:
    """Batch dimensions become groups, and the rows one dimension of space."""
    *batch, depth, columns = right.shape
    rows, split = shape[len(batch) : -1], len(batch)
    count, groups = sizes.product(rows), sizes.product(batch)
    if not right.is_constant and sizes.high(count) <= UNPACKED_ROWS:
        return compute(
            shape,
            lambda at: reduce(
                "add", (depth,), lambda k: left[(*at[:-1], *k)] * right[(*at[:split], *k, at[-1])]
            ),
        )
    # A deep product is summed in slices, so that a band of many rows and two panels still fit in the cache.
    most = machine.level2_bytes // (SLICE_ELEMENTS * left.dtype.itemsize)
    if isinstance(depth, int) and most < depth <= MOST_SLICES * most and sizes.high(count) > MAX_ROWS:
        halves = [(0, depth // 32 * 16), (depth // 32 * 16, depth - depth // 32 * 16)]
        first, second = (_matmul(machine, shape, _slice(left, -1, *h), _slice(right, -2, *h)) for h in halves)
        return compute(shape, lambda at: first[at] + second[at])
    image = compute(
        (count, groups, depth),
        lambda at: left[(*sizes.unflatten(at[1], batch), *sizes.unflatten(at[0], rows), at[2])],
    )
    filters = compute(
        (groups, 1, depth, columns), lambda at: right[(*sizes.unflatten(at[0], batch), *at[2:])]
    )
    problem = Problem(image, filters, (Window(),), (count,))
    product = _result((quantised if machine.halves and can_quantise(problem) else direct)(machine, problem))
    return compute(
        shape, lambda at: product[sizes.flatten(at[split:-1], rows), sizes.flatten(at[:split], batch), at[-1]]
    )


def _slice(x: Tensor, d: int, start: int, length: int) -> Tensor:
    d += x.rank
    return compute(
        (*x.shape[:d], length, *x.shape[d + 1 :]), lambda at: x[(*at[:d], start + at[d], *at[d + 1 :])]
    )


def _convolution(machine: Machine, readers: Mapping[Tensor, int], shape: Shape, form: Convolution) -> Tensor:
    image, weights, groups = form.image, form.filters, form.groups
    total, channels, *taps = map(sizes.high, weights.shape)
    columns = total // groups
    windows = (Window(), *map(Window, taps, form.stride, form.dilation, form.padding))
    space, outputs = (image.shape[0], *image.shape[2:]), (shape[0], *shape[2:])
    inside = all(
        w.padding == 0 and sizes.holds(w.reach(n) <= size) for w, n, size in zip(windows, outputs, space)
    )
    if groups == 1 and inside and set(taps) == {1}:
        return _pointwise(machine, shape, form)
    if channels == 1 and groups > 1:
        pixels = compute((*space, 1, total), lambda at: image[(at[0], at[-1] // columns, *at[1:-2])])
        filters = compute((1, 1, *taps, 1, total), lambda at: weights[(at[-1], 0, *at[2:-2])])
        problem = Problem(pixels, filters, windows, outputs)
        expansion = find_expansion(image, readers) if columns == 1 else None
        # In half precision, a deep pointwise convolution by itself multiplies twice as fast.
        if expansion and machine.halves and sizes.high(expansion.form.image.shape[1]) >= LEAST_DEPTH:
            expansion = None
        routine = expanded(machine, problem, expansion) if expansion else depthwise(machine, problem)
        result, columns = _result(routine), total
    else:
        pixels = compute(
            (*space, groups, channels), lambda at: image[(at[0], at[-2] * channels + at[-1], *at[1:-2])]
        )
        filters = compute(
            (groups, 1, *taps, channels, columns),
            lambda at: weights[(at[0] * columns + at[-1], at[-2], *at[2:-2])],
        )
        result = _result(convolution(machine, Problem(pixels, filters, windows, outputs)))
    return compute(shape, lambda at: result[(at[0], *at[2:], at[1] // columns, at[1] % columns)])


def _pointwise(machine: Machine, shape: Shape, form: Convolution) -> Tensor:
    """A filter of one tap is a matmul over the pixels that it lands on."""
    total, channels, *taps = form.filters.shape
    outputs = (shape[0], *shape[2:])

    def pixel(at: Shape) -> Expr:
        return form.image[(at[0], at[-1], *(i * stride for i, stride in zip(at[1:-1], form.stride)))]

    right = compute((channels, total), lambda at: form.filters[(at[1], at[0], *[0] * len(taps))])
    product = _matmul(machine, (*outputs, total), compute((*outputs, channels), pixel), right)
    return compute(shape, lambda at: product[(at[0], *at[2:], at[1])])
