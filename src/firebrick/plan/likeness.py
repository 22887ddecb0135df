"""Finds kernels that differ only in their buffers, so that a model's repeated layers are written once."""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

from firebrick.graph import Axis, Symbol
from firebrick.graph.sizes import Polynomial
from firebrick.graph.terms import Term
from firebrick.plan.program import Kernel
from firebrick.tensor import Expr, Tensor


def likeness(kernel: Kernel, given: Container[Symbol]) -> Hashable:
    """Equal for kernels that do the same to their `buffers_of`, for any values of the given symbols."""
    numbers: dict[Term | Tensor, int] = {}
    parts: list[Hashable] = []

    def name(value: Any) -> Any:
        """Terms and tensors are numbered as they are met, and each is described once."""
        if isinstance(value, Symbol) and (value in given or not isinstance(value, Axis)):
            return value
        if isinstance(value, Term | Tensor):
            if value not in numbers:
                parts.append(name(_contents(value)))
                numbers[value] = len(parts)
            return "#", numbers[value]
        if isinstance(value, Mapping):
            return name(tuple(value.items()))
        if isinstance(value, tuple):
            return tuple(map(name, value))
        if is_dataclass(value):
            return type(value), *(name(getattr(value, member.name)) for member in fields(value))
        return repr(value) if isinstance(value, float) else value  # 0.0 == -0.0

    return name(replace(kernel, origins=())), tuple(parts)


def _contents(value: Term | Tensor) -> tuple[object, ...]:
    if isinstance(value, Tensor):
        return "tensor", value.shape, value.dtype
    if isinstance(value, Axis):
        return "axis", value.extent
    if isinstance(value, Polynomial):
        return value.op, value.terms
    return value.op, value.dtype if isinstance(value, Expr) else None, value.args
