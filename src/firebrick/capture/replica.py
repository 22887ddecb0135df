"""Structural copies of a model, so that neither tracing nor checking ever touches the user's own objects.

`copy.deepcopy` will not do: it fails on the locks and handles that real modules hold, and shares closures.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from firebrick.capture.trees import is_ordinary
from firebrick.errors import CompileError

Visit = Callable[[str, Any], Any]
_DICTS = (dict, collections.OrderedDict, collections.defaultdict)
_REGISTRIES = ("_parameters", "_buffers", "_modules")  # left out of paths, as in a state dict


def replicate(model: Any, visit: Visit) -> Any:
    """A copy of the modules and containers that a model reaches, with `visit(path, leaf)` for each leaf.

    The leaves are tensors, arrays and plain values. Objects that hold no tensor are shared.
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
        if type(value) is np.ndarray:
            return self.visit(path, self.copies.setdefault(id(value), value.copy("K")))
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
            function, args, keywords = (self.copy(x, path) for x in (value.func, value.args, value.keywords))
            bound = functools.partial(function, *args, **keywords)
            vars(bound).update(vars(value))
            return bound
        if isinstance(value, FunctionType) and not str(value.__module__).startswith("torch."):
            return self.function(value, path)
        if isinstance(value, torch.jit.ScriptModule):
            raise CompileError(f"`{path}` is TorchScript inside Python. Trace or script the whole model.")
        if isinstance(value, torch.nn.Module) or _holds_tensors(value):
            base: Any = SimpleNamespace if isinstance(value, SimpleNamespace) else object
            made = self.copies[id(value)] = base.__new__(type(value))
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
        """The function over copies of what it closes over, and of its globals if a model is among them."""
        code, scope = function.__code__, function.__globals__
        named = [name for name in names_in(code) if name in scope] if _names_model(function, set()) else []
        if not named and not function.__closure__ and not _is_model(function.__defaults__):
            return function
        old = function.__closure__ or ()
        fresh = [(name, cell) for name, cell in zip(code.co_freevars, old) if id(cell) not in self.copies]
        self.copies.update({id(cell): CellType() for _, cell in fresh})
        own = self.copies.setdefault(id(scope), dict(scope)) if named else scope
        made = FunctionType(code, own, function.__name__, None, tuple(self.copies[id(cell)] for cell in old))
        self.copies[id(function)] = made
        vars(made).update(vars(function))
        made.__defaults__ = function.__defaults__ and self.copy(function.__defaults__, path)
        made.__kwdefaults__ = function.__kwdefaults__
        own.update({name: self.copy(scope[name], _join(path, name)) for name in named})
        for name, cell in fresh:
            try:
                content = cell.cell_contents
            except ValueError:  # the variable has no value yet
                continue
            self.copies[id(cell)].cell_contents = self.copy(content, _join(path, name))
        return made


def _join(path: str, key: object) -> str:
    return path if key in _REGISTRIES else f"{path}.{key}" if path else str(key)


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that the code, or any nested in it, mentions."""
    inner = (
        name for constant in code.co_consts if isinstance(constant, CodeType) for name in names_in(constant)
    )
    return list(dict.fromkeys((*code.co_names, *inner)))


def _names_model(function: FunctionType, seen: set[FunctionType]) -> bool:
    """Whether a model is among the globals that the function uses, itself or through its neighbours."""
    seen.add(function)
    scope = function.__globals__
    return any(
        _names_model(value, seen)
        if isinstance(value, FunctionType) and value.__globals__ is scope and value not in seen
        else _is_model(value) or _holds_tensors(value)
        for value in map(scope.get, names_in(function.__code__))
    )


def _is_model(value: Any) -> bool:
    """Whether this is a tensor or a module, or a container with one in it."""
    items = value.values() if type(value) in _DICTS else value if type(value) in (list, tuple) else [value]
    return any(isinstance(item, torch.Tensor | torch.nn.Module) for item in items)


def _holds_tensors(value: Any) -> bool:
    """Whether this is an ordinary object, such as a controller or a filter, with a model in an attribute."""
    return is_ordinary(value) and any(map(_is_model, vars(value).values()))
