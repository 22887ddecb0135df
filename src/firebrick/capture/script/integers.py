"""A trace computes with sizes in small tensors. This follows their values, so that they stay sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from firebrick.capture.script.operators import item


class _Unknown(Exception):
    """The result depends on data, or on something other than integers."""


class Integers:
    """What is known holds until the tensor or any view of it is written, which its version shows."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[torch.Tensor, int, Any]] = {}

    def note(self, tensor: torch.Tensor, values: Any) -> None:
        if tensor.dtype == torch.int64:
            self._known[id(tensor)] = tensor, tensor._version, np.array(values, object)

    def number(self, tensor: torch.Tensor) -> Any:
        try:
            return self._values(tensor).item()
        except _Unknown:
            return item(tensor)

    def follow(self, name: str, arguments: Sequence[Any], call: Callable[[], Any]) -> Any:
        """The result of an operator's call, whose values are noted if those of its arguments are known."""
        try:
            values = _RULES[name.removesuffix("_")](*self._values(arguments))
        except (KeyError, _Unknown):
            return call()
        result = call()
        # Of a maximum and its index, only the first is followed.
        for tensor, each in zip(result, values) if isinstance(result, list | tuple) else [(result, values)]:
            self.note(tensor, each)
        return result

    def _values(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._values(each) for each in value]
        if isinstance(value, float | torch.SymFloat):
            raise _Unknown
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self._known or self._known[id(value)][1] != value._version:
            raise _Unknown
        return self._known[id(value)][2]


def _each(function: Callable[..., Any], *operands: Any) -> Any:
    arrays = np.broadcast_arrays(*(np.array(operand, object) for operand in operands))
    values = [function(*items) for items in zip(*(array.flat for array in arrays))]
    return np.array(values, object).reshape(arrays[0].shape)


def _divide(a: Any, b: Any, mode: str | None = None) -> Any:
    if mode == "floor" or (mode and all(statically_known_true(n >= 0) for n in (*np.ravel(a), *np.ravel(b)))):
        return _each(operator.floordiv, a, b)
    raise _Unknown


def _clamp(x: Any, least: Any, most: Any) -> Any:
    x = x if least is None else _each(torch.sym_max, x, least)
    return x if most is None else _each(torch.sym_min, x, most)


def _extreme(pick: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def rule(x: Any, other: Any = None, keep: bool = False) -> Any:
        if isinstance(other, np.ndarray):
            return _each(pick, x, other)
        if not x.size or not x.ndim:
            raise _Unknown
        if other is None:
            return reduce(pick, x.flat)
        values = reduce(lambda a, b: _each(pick, a, b), np.moveaxis(x, other, 0))
        return [np.expand_dims(np.array(values, object), other) if keep else values]

    return rule


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("to", "detach", "clone", "contiguous", "tensor", "as_tensor"), lambda x, *_: x),
    "add": lambda a, b, alpha: _each(lambda x, y: x + y * alpha, a, b),
    "sub": lambda a, b, alpha: _each(lambda x, y: x - y * alpha, a, b),
    "rsub": lambda a, b, alpha: _each(lambda x, y: y - x * alpha, a, b),
    "mul": lambda a, b: _each(operator.mul, a, b),
    "neg": lambda a: _each(operator.neg, a),
    "floor_divide": lambda a, b: _each(operator.floordiv, a, b),
    "remainder": lambda a, b: _each(operator.mod, a, b),
    "div": _divide,
    "clamp": _clamp,
    **dict.fromkeys(("max", "maximum"), _extreme(torch.sym_max)),
    **dict.fromkeys(("min", "minimum"), _extreme(torch.sym_min)),
    "stack": np.stack,
    "cat": np.concatenate,
    "unsqueeze": np.expand_dims,
    "select": lambda x, dim, index: np.take(x, int(index), dim),
    "unbind": lambda x, dim: list(np.moveaxis(x, dim, 0)),
}
