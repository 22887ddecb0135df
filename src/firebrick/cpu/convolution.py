"""Sorts convolutions into their kinds, and lays each out with its channels last."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from firebrick.cpu.depthwise import depthwise
from firebrick.cpu.expanded import expanded, find_expansion
from firebrick.cpu.machine import Machine
from firebrick.cpu.matmul import matmul
from firebrick.cpu.methods import fastest
from firebrick.cpu.sliding import Problem, Window
from firebrick.graph import Shape, sizes
from firebrick.ops.views import narrow
from firebrick.tensor import Expr, Tensor, compute
from firebrick.tensor.forms import Convolution


def convolution(machine: Machine, readers: Mapping[Tensor, int], shape: Shape, form: Convolution) -> Tensor:
    form = _without_idle_taps(shape, form)
    image, weights, groups = form.image, form.filters, form.groups
    total, channels, *taps = map(sizes.high, weights.shape)
    columns, lanes = total // groups, machine.lanes(image.dtype)
    windows = (Window(), *map(Window, taps, form.stride, form.dilation, form.padding))
    space, outputs = (image.shape[0], *image.shape[2:]), (shape[0], *shape[2:])
    inside = all(
        w.padding == 0 and sizes.holds(w.reach(n) <= size) for w, n, size in zip(windows, outputs, space)
    )
    if groups == 1 and inside and set(taps) == {1}:
        return _pointwise(machine, shape, form)
    if groups > 1 and (channels == 1 or (channels == columns < lanes and lanes % channels == 0)):
        pixels = compute(
            (*space, 1, total), lambda at: image[(at[0], at[-1] * channels // columns, *at[1:-2])]
        )

        def rotated(at: Shape) -> Expr:
            """After each turn, a lane holds the sum of the next column of its group."""
            turn, lane = at[-2:]
            return weights[
                (lane - lane % channels + (lane + turn + 1) % channels, lane % channels, *at[2:-2])
            ]

        problem = Problem(pixels, compute((1, 1, *taps, channels, total), rotated), windows, outputs)
        expansion = find_expansion(image, readers) if columns == channels else None
        routine = (expansion and expanded(machine, problem, expansion)) or depthwise(machine, problem)
        result, columns = routine.result, total
    else:
        pixels = compute(
            (*space, groups, channels), lambda at: image[(at[0], at[-2] * channels + at[-1], *at[1:-2])]
        )
        filters = compute(
            (groups, 1, *taps, channels, columns),
            lambda at: weights[(at[0] * columns + at[-1], at[-2], *at[2:-2])],
        )
        result = fastest(machine, Problem(pixels, filters, windows, outputs))
    return compute(shape, lambda at: result[(at[0], *at[2:], at[1] // columns, at[1] % columns)])


def _without_idle_taps(shape: Shape, form: Convolution) -> Convolution:
    """A filter that is dilated beyond the map has taps that only ever see padding."""
    filters, padding = form.filters, list(form.padding)
    for d, (stride, dilation) in enumerate(zip(form.stride, form.dilation)):
        travel, inputs = (sizes.high(shape[d + 2]) - 1) * stride, sizes.high(form.image.shape[d + 2])
        taps = range(sizes.high(filters.shape[d + 2]))
        used = [tap for tap in taps if -travel <= tap * dilation - padding[d] < inputs]
        if 0 < len(used) < len(taps):
            filters = narrow(filters, d + 2, used[0], len(used))
            padding[d] -= used[0] * dilation
    return replace(form, filters=filters, padding=tuple(padding))


def _pointwise(machine: Machine, shape: Shape, form: Convolution) -> Tensor:
    """A filter of one tap is a matmul over the pixels that it lands on."""
    total, channels, *taps = form.filters.shape
    outputs = (shape[0], *shape[2:])

    def pixel(at: Shape) -> Expr:
        return form.image[(at[0], at[-1], *(i * stride for i, stride in zip(at[1:-1], form.stride)))]

    right = compute((channels, total), lambda at: form.filters[(at[1], at[0], *[0] * len(taps))])
    product = matmul(machine, (*outputs, total), compute((*outputs, channels), pixel), right)
    return compute(shape, lambda at: product[(at[0], *at[2:], at[1])])
