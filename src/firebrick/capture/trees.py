"""Nested arguments and results: taking them apart into leaves, and making them again round new leaves."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import torch

from firebrick.capture.symbols import SYMBOLIC
from firebrick.errors import CompileError
from firebrick.graph.signature import Fixed, Leaf, Nest, Tree

Kind = Literal["tuple", "list", "dict", "record"]
NUMBERS = (bool, int, float, *SYMBOLIC)


def flatten(value: Any, name: str, leaves: list[tuple[str, Any]], *, numbers: bool = False) -> Tree:
    """The nesting of a value. Its tensors, and its numbers if asked, join `leaves` with their names."""
    if isinstance(value, np.generic):
        value = value.item()
    scalar = numbers and isinstance(value, NUMBERS)
    if scalar or isinstance(value, torch.Tensor | np.ndarray):
        leaves.append((name, value))
        return Leaf(len(leaves) - 1, scalar)
    if value is None or isinstance(value, bool | int | float | str):
        return Fixed(value)
    opened = _open(value)
    if opened is None:
        raise CompileError(
            f"`{name}` is a {type(value).__name__}, which a compiled model cannot take or return. Use "
            "tensors, numbers, strings and None, in tuples, lists, dicts, named tuples or dataclasses."
        )
    kind, items = opened
    trees = tuple(
        flatten(item, f"{name}.{key}" if kind == "record" else f"{name}[{key!r}]", leaves, numbers=numbers)
        for key, item in items.items()
    )
    if kind == "record":
        return Nest(kind, trees, tuple(items), f"{type(value).__module__}:{type(value).__qualname__}")
    return Nest(kind, trees, tuple(items) if kind == "dict" else ())


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of the containers, with everything else changed, in the order of `flatten`."""
    opened = _open(value)
    if opened is None:
        return change(value)
    kind, items = opened
    new = {key: map_leaves(item, change) for key, item in items.items()}
    if isinstance(value, tuple | list):
        return value._make(new.values()) if hasattr(value, "_make") else type(value)(list(new.values()))
    if kind == "dict":
        return new
    made = copy.copy(value)
    for key, item in new.items():
        object.__setattr__(made, key, item)
        if isinstance(made, dict):
            made[key] = item
    return made


def reordered(value: Any, model: Any) -> Any:
    """`value` with the keys of each dict in the order that they have in `model`."""
    if isinstance(value, Mapping) and isinstance(model, Mapping) and value.keys() == model.keys():
        return {key: reordered(value[key], model[key]) for key in model} if _is_dict(value) else value
    if type(value) in (tuple, list) and type(model) in (tuple, list) and len(value) == len(model):
        return type(model)(map(reordered, value, model))
    return value


def _is_dict(value: Any) -> bool:
    return (
        isinstance(value, Mapping)
        and not dataclasses.is_dataclass(value)
        and all(isinstance(key, str | int) for key in value)
    )


def _open(value: Any) -> tuple[Kind, dict[Any, Any]] | None:
    """The kind and the items of a container."""
    if _is_dict(value):
        return "dict", dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        # A record that is also a mapping, as a ModelOutput is, lists only the fields that are set.
        names = value if isinstance(value, Mapping) else [field.name for field in dataclasses.fields(value)]
        return "record", {name: getattr(value, name) for name in names}
    if isinstance(value, tuple) and hasattr(value, "__match_args__"):
        return "record", dict(zip(value.__match_args__, value))
    if isinstance(value, tuple | list):
        return "tuple" if isinstance(value, tuple) else "list", dict(enumerate(value))
    if is_ordinary(value) and not isinstance(value, torch.nn.Module):
        # Such as a decoder's cache. Its other attributes, such as types and devices, describe it.
        items = {name: item for name, item in vars(value).items() if _is_data(item)}
        if any(map(_has_tensor, items.values())):
            return "record", items
    return None


def is_ordinary(value: Any) -> bool:
    """Whether this is an instance of a class written in Python, whose attributes are all there is to it."""
    maker: Any = type(value).__new__
    return maker in (object.__new__, SimpleNamespace.__new__) and hasattr(value, "__dict__")


def _is_data(value: Any) -> bool:
    plain = isinstance(value, (*NUMBERS, str, type(None), torch.Tensor, np.ndarray))
    return plain or ((opened := _open(value)) is not None and all(map(_is_data, opened[1].values())))


def _has_tensor(value: Any) -> bool:
    opened = _open(value)
    return (
        any(map(_has_tensor, opened[1].values())) if opened else isinstance(value, torch.Tensor | np.ndarray)
    )


def contents(value: Any) -> list[Any]:
    """The value and everything in it, containers included."""
    opened = _open(value)
    return [value, *(inner for item in (opened[1].values() if opened else ()) for inner in contents(item))]
