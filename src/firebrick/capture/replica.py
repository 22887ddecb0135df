"""Structural copies of a model, so that neither tracing nor checking ever touches the user's own objects.

`copy.deepcopy` will not do: it fails on the locks and handles that real modules hold, and shares closures.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

Visit = Callable[[str, Any], Any]
_DICTS = (dict, collections.OrderedDict, collections.defaultdict)
_REGISTRIES = ("_parameters", "_buffers", "_modules")  # left out of paths, as in a state dict


def replicate(model: Any, visit: Visit) -> Any:
    """A copy of the modules and containers that a model reaches, with `visit(path, leaf)` for each leaf.

    The leaves are tensors and plain values. Objects that hold no tensor are shared.
    """
    return _Copier(visit).copy(model, "")


def holdings(model: Any) -> dict[str, Any]:
    """The tensors and plain values that a model reaches, by path."""
    found: dict[str, Any] = {}
    replicate(model, found.setdefault)
    return found


class _Copier:
    def __init__(self, visit: Visit) -> None:
        self.visit = visit
        self.copies: dict[int, Any] = {}

    def copy(self, value: Any, path: str) -> Any:
        if isinstance(value, torch.Tensor | bool | int | float | None):
            return self.visit(path, value)
        if id(value) in self.copies:
            return self.copies[id(value)]
        if isinstance(value, tuple) and (type(value) is tuple or hasattr(value, "_make")):
            return tuple.__new__(type(value), self.items(value, path))
        if type(value) in (*_DICTS, list, set, collections.deque):
            return self.container(value, path)
        if isinstance(value, MethodType):
            return MethodType(value.__func__, self.copy(value.__self__, path))
        if type(value) is functools.partial:
            parts = self.copy(value.func, path), *self.items(value.args, path)
            return functools.update_wrapper(
                functools.partial(*parts, **self.copy(value.keywords, path)), value, updated=()
            )
        if isinstance(value, FunctionType):
            return self.function(value, path)
        if isinstance(value, torch.nn.Module) or _holds_tensors(value):
            made = self.copies[id(value)] = object.__new__(type(value))
            vars(made).update({k: self.copy(v, _join(path, k)) for k, v in vars(value).items()})
            # `module.compile()` keeps a compiled call, which is bound to the original.
            vars(made).pop("_compiled_call_impl", None)
            return made
        return value

    def items(self, values: Any, path: str) -> list[Any]:
        return [self.copy(item, _join(path, i)) for i, item in enumerate(values)]

    def container(self, value: Any, path: str) -> Any:
        made = self.copies[id(value)] = value.copy()
        if not isinstance(value, set):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                made[key] = self.copy(item, _join(path, key))
        return made

    def function(self, function: FunctionType, path: str) -> FunctionType:
        """The function over copies of what it closes over, and of the models among the globals it names."""
        code, scope = function.__code__, function.__globals__
        named = [
            name for name in _names(code) if _is_model(scope.get(name)) or _holds_tensors(scope.get(name))
        ]
        if not named and not function.__closure__ and not function.__defaults__:
            return function
        old = function.__closure__ or ()
        fresh = [(name, cell) for name, cell in zip(code.co_freevars, old) if id(cell) not in self.copies]
        self.copies.update({id(cell): CellType() for _, cell in fresh})
        cells = tuple(self.copies[id(cell)] for cell in old)
        made = FunctionType(code, dict(scope) if named else scope, function.__name__, None, cells)
        self.copies[id(function)] = made
        vars(made).update(vars(function))
        made.__defaults__ = function.__defaults__ and self.copy(function.__defaults__, path)
        made.__kwdefaults__ = function.__kwdefaults__
        made.__globals__.update({name: self.copy(scope[name], _join(path, name)) for name in named})
        for name, cell in fresh:
            try:
                content = cell.cell_contents
            except ValueError:  # the variable has no value yet
                continue
            self.copies[id(cell)].cell_contents = self.copy(content, _join(path, name))
        return made


def _join(path: str, key: object) -> str:
    return path if key in _REGISTRIES else f"{path}.{key}" if path else str(key)


def _names(code: CodeType) -> list[str]:
    inner = (
        name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)
    )
    return list(dict.fromkeys((*code.co_names, *inner)))


def _is_model(value: Any) -> bool:
    """Whether this is a tensor or a module, or a container with one in it."""
    items = value.values() if type(value) in _DICTS else value if type(value) in (list, tuple) else [value]
    return any(isinstance(item, torch.Tensor | torch.nn.Module) for item in items)


def _holds_tensors(value: Any) -> bool:
    """Whether this is an ordinary object, such as a controller or a filter, with a model in an attribute."""
    ordinary = type(value).__new__ is object.__new__ and not isinstance(value, ModuleType)
    return ordinary and any(map(_is_model, getattr(value, "__dict__", {}).values()))
