"""A trace computes with sizes in small tensors. This follows their values, so that they stay sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from firebrick.capture.script.operators import call, item
from firebrick.capture.symbols import SYMBOLIC

_ON_FLOATS = ("reciprocal", "floor", "ceil", "round", "sqrt", "log2", "true_divide")


class _Unknown(Exception):
    """The result depends on data, or is not worked out here."""


class Integers:
    """What is known holds until the tensor or any view of it is written, which its version shows."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[torch.Tensor, int, Any]] = {}

    def note(self, tensor: torch.Tensor, values: Any) -> None:
        if np.size(array := np.array(values, object)):
            self._known[id(tensor)] = tensor, tensor._version, array

    def number(self, tensor: torch.Tensor) -> Any:
        try:
            return self._values(tensor).item()
        except _Unknown:
            return item(tensor)

    def call(self, schema: Any, arguments: list[Any]) -> Any:
        """An operator's result, whose values are noted if they follow from what is known."""
        name = schema.name.removeprefix("aten::").removesuffix("_")
        try:
            values = self._worked_out(name, schema, arguments)
        except _Unknown:
            return call(schema, arguments)
        result = call(schema, arguments)
        # Of a maximum and its index, only the first is followed.
        for tensor, each in zip(result, values) if isinstance(result, list | tuple) else [(result, values)]:
            self.note(tensor, each)
        return result

    def _worked_out(self, name: str, schema: Any, arguments: list[Any]) -> Any:
        """Torch itself computes with fixed sizes, floats included. The rules serve symbolic integers."""
        if name not in _RULES and name not in _ON_FLOATS:
            raise _Unknown
        known = tree_map_only(torch.Tensor, lambda x: self._values(x).tolist(), arguments)
        if any(isinstance(x, SYMBOLIC) for x in tree_leaves(known)):
            if name not in _RULES or not all(map(_is_whole, tree_leaves(arguments))):
                raise _Unknown
            return _RULES[name](*tree_map_only(torch.Tensor, self._values, arguments))
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            real = tree_map_only(
                torch.Tensor, lambda x: torch.tensor(self._values(x).tolist(), dtype=x.dtype), arguments
            )
            return tree_map_only(torch.Tensor, torch.Tensor.tolist, call(schema, real))

    def _values(self, tensor: torch.Tensor) -> Any:
        if id(tensor) not in self._known or self._known[id(tensor)][1] != tensor._version:
            raise _Unknown
        return self._known[id(tensor)][2]


def _is_whole(argument: Any) -> bool:
    dtype = argument.dtype if isinstance(argument, torch.Tensor) else argument
    return (
        dtype == torch.int64
        if isinstance(dtype, torch.dtype)
        else not isinstance(dtype, float | torch.SymFloat)
    )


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
        if not x.ndim:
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
