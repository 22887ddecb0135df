"""Chooses how a CPU computes each form that is not a plain map."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping

from firebrick.cpu.attention import attention
from firebrick.cpu.convolution import convolution
from firebrick.cpu.machine import Machine
from firebrick.cpu.matmul import UNPACKED_ROWS, matmul
from firebrick.cpu.sequential import Scattering, scan
from firebrick.cpu.sorting import Sorting
from firebrick.graph import sizes
from firebrick.plan.plain import attention_by_rows
from firebrick.plan.program import Schedule
from firebrick.tensor import Function, Tensor
from firebrick.tensor.forms import Attention, Convolution, Form, Matmul, Scan, Scatter, Sort


def scheduler(machine: Machine, function: Function) -> Schedule:
    readers, stack = Counter(function.results), list(set(function.results))
    while stack:
        for operand in stack.pop().form.operands:
            stack += [] if readers[operand] else [operand]
            readers[operand] += 1
    return functools.partial(_schedule, machine, readers)


def _schedule(machine: Machine, readers: Mapping[Tensor, int], tensor: Tensor) -> Form:
    form = tensor.form
    match form:
        case Matmul():
            return matmul(machine, tensor.shape, form.left, form.right).form
        case Convolution():
            return convolution(machine, readers, tensor.shape, form).form
        case Attention():
            few = sizes.high(tensor.shape[-2]) <= UNPACKED_ROWS
            return attention_by_rows(form).form if few else attention(machine, form)
        case Scan():
            return scan(form)
        case Scatter():
            return Scattering(form.base, form.positions, form.values, form.combine)
        case Sort():
            return Sorting(form.keys, form.descending)
    raise AssertionError(f"no schedule for {type(form).__name__}")
