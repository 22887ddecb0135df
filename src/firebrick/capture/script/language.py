"""TorchScript's built-in functions, as Python's own, which keep sizes symbolic."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from firebrick.capture.script.operators import DTYPES


class ScriptError(Exception):
    """The program fails, as TorchScript would."""


def _raise(message: str, kind: str | None = None) -> None:
    raise ScriptError(message)


def _format(text: str, *values: Any) -> str:
    return reduce(lambda rest, value: rest.replace("{}", str(value), 1), values, text)


def _changing(method: str) -> Callable[..., Any]:
    def change(container: Any, *arguments: Any) -> Any:
        getattr(container, method)(*arguments)
        return container

    return change


def _extreme(pick: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: reduce(pick, values[0] if len(values) == 1 else values)


def _range_length(start: Any, end: Any, step: Any) -> Any:
    return torch.sym_max(-((start - end) // step), 0)


def _to_int(value: Any) -> Any:
    return torch.sym_ite(value, 1, 0) if isinstance(value, torch.SymBool) else torch.sym_int(value)


def is_instance(value: Any, kind: Any) -> bool:
    name = kind.kind()
    if name in ("OptionalType", "UnionType"):
        optional = value is None and name == "OptionalType"
        return optional or any(is_instance(value, member) for member in kind.containedTypes())
    if name == "ListType":
        return isinstance(value, list) and all(is_instance(item, kind.getElementType()) for item in value)
    if name == "TupleType":
        members = kind.elements()
        return (
            isinstance(value, tuple) and len(value) == len(members) and all(map(is_instance, value, members))
        )
    return isinstance(value, _TYPES[name]) and not (name == "IntType" and isinstance(value, bool))


_TYPES: dict[str, Any] = {
    "TensorType": torch.Tensor,
    "IntType": (int, torch.SymInt),
    "FloatType": (float, torch.SymFloat),
    "BoolType": (bool, torch.SymBool),
    "StringType": str,
    "NoneType": type(None),
    "DictType": dict,
    "AnyListType": list,
    "AnyTupleType": tuple,
}

# From a number, or from the one that a tensor holds.
CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("Int", "IntImplicit"), _to_int),
    **dict.fromkeys(("Float", "FloatImplicit"), torch.sym_float),
    **dict.fromkeys(("ScalarImplicit", "item"), lambda value: value),
    "Bool": lambda value: value if isinstance(value, bool | torch.SymBool) else value != 0,
}

# These hold whatever their arguments are.
GENERAL: dict[str, Callable[..., Any]] = {
    "ListConstruct": lambda *items: list(items),
    "DictConstruct": lambda *items: dict(zip(items[::2], items[1::2])),
    "CreateObject": dict,
    "ListUnpack": lambda items: items,
    "TupleUnpack": lambda items: items,
    "TupleIndex": operator.getitem,
    "RaiseException": _raise,
    **dict.fromkeys(("Uninitialized", "warn", "Print"), lambda *_: None),
    **dict.fromkeys(("unchecked_cast", "unchecked_unwrap_optional", "_unwrap_optional"), lambda value: value),
    **dict.fromkeys(("cpu", "cuda", "pin_memory"), lambda x, *_: x),
    **dict.fromkeys(("is_cuda", "is_nested", "requires_grad", "is_grad_enabled"), lambda *_: False),
    "is_cpu": lambda x: True,
    "device": lambda *_: torch.device("cpu"),
    "type": lambda device: device.type,
    "layout": lambda x: 0,
    "dtype": lambda x: next(number for number, dtype in DTYPES.items() if dtype == x.dtype),
    "data": lambda x: x.detach(),
    "size": lambda x, dim=None: list(x.shape) if dim is None else x.shape[dim],
    "tolist": lambda x, *_: x.tolist(),
    "dim": lambda x: x.ndim,
    "numel": lambda x: x.numel(),
    "len": lambda x: x.shape[0] if isinstance(x, torch.Tensor) else len(x),
    "format": _format,
    "str": str,
    "list": list,
    "dict": dict,
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "__not__": torch.sym_not,
    "__getitem__": operator.getitem,
    "__contains__": operator.contains,
    "__range_length": _range_length,
    "__derive_index": lambda index, start, step: start + index * step,
    "_set_item": _changing("__setitem__"),
    "Delete": operator.delitem,
    **{name: _changing(name) for name in ("append", "extend", "insert", "reverse", "clear", "update")},
    "pop": lambda container, *key: container.pop(*key),
}

# These share their names with tensor operators, and hold where no argument is a tensor.
PLAIN: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "floordiv")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "__and__", "__or__")},
    "add_": operator.iadd,
    "div": operator.truediv,
    "remainder": operator.mod,
    "pow": lambda a, b: torch.sym_float(a) ** b,
    "sqrt": lambda a: math.sqrt(a),  # looked up late, as capture replaces it
    "floor": math.floor,
    "ceil": math.ceil,
    "min": _extreme(torch.sym_min),
    "max": _extreme(torch.sym_max),
    "slice": lambda items, start, end, step: items[start:end:step],
    "copy": lambda container: container.copy(),
    "keys": list,
    "values": lambda mapping: list(mapping.values()),
    "items": lambda mapping: list(mapping.items()),
    "get": lambda mapping, *key: mapping.get(*key),
}
