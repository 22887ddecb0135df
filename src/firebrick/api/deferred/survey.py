"""A walk over everything that a call can read, which writes the call's guard as it goes.

The guard checks types and plain values, never which instance it has. So instances that are alike share a
build, and no build keeps one alive. Of the user's own objects, only the attributes that their code mentions
are checked, so a step counter beside the model costs nothing.
"""

from __future__ import annotations

import collections
import enum
import functools
import inspect
import logging
import sys
import weakref
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.nn.modules import module as torch_module

from firebrick.api.deferred.authors import is_plumbing, is_users, package_of
from firebrick.api.deferred.guard import Found, GuardWriter
from firebrick.capture.replica import names_in
from firebrick.capture.trees import is_ordinary

TENSORS = frozenset({torch.Tensor, torch.nn.Parameter})
# Recurrent layers rebuild this by themselves whenever they find that they have been copied.
BOOKKEEPING = frozenset({"_flat_weight_refs"})

# A model that is given no tensor returns NumPy arrays.
_ANY_TENSOR = torch.zeros((), device="cpu")
_REGISTRIES = ("_parameters", "_buffers", "_modules", "_forward_pre_hooks", "_forward_hooks")
_MODULE_PARTS = BOOKKEEPING | vars(torch.nn.Module()).keys() - {"training"}
# Code that mentions one of these can read attributes that it does not mention.
_REFLECTIVE = frozenset({"getattr", "hasattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"})
# Methods that run without being mentioned are all special, but a call is not expected to run these.
_UNUSED = frozenset({"__init__", "__post_init__", "__repr__", "__setstate__", "__getstate__", "__del__"})


class Survey:
    """`tensors` has each tensor once, and `holders` the dicts, lists and cells that a call may assign in."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._home = package_of(function.__module__) if isinstance(function, FunctionType) else ""
        self._names = {"forward"}
        # Each walk may reach code that mentions more names, which lead the next one further.
        while True:
            known = len(self._names)
            self._walk(function, args, kwargs)
            if len(self._names) == known:
                break
        passed = {id(value) for value in (*args, *kwargs.values()) if type(value) is torch.Tensor}
        self.tensors.sort(key=lambda found: id(found.value) not in passed)
        self.weights = len(self.tensors) - len(passed)  # the last so many, whose values a check should keep

    def _walk(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.writer = GuardWriter()
        self.tensors: list[Found] = []
        self.holders: dict[str, Found] = {}
        self._seen: dict[int, Found] = {}
        self._classes: set[tuple[type, bool]] = set()
        self._compare(
            Found(torch.get_default_dtype(), f"{self._constant(torch.get_default_dtype)}()", "dtype")
        )
        self.writer.miss_if(f"len(args) != {len(args)}", "the number of arguments")
        for argument in self.writer.unpack(args, "args", _argument_names(function, len(args))):
            self._visit(argument)
        self._entries(Found(kwargs, "kwargs", "kwargs"))
        self._visit(Found(function, "function", getattr(function, "__name__", "function")))
        for hooks in (torch_module._global_forward_pre_hooks, torch_module._global_forward_hooks):
            self._entries(Found(hooks, self._constant(hooks), "the global hooks"))
        if not self.tensors:
            self._visit(Found(_ANY_TENSOR, self._constant(_ANY_TENSOR), ""))

    def _constant(self, value: Any) -> str:
        return self.writer.constant(value)

    def _visit(self, it: Found, whole: bool = False) -> None:
        """`whole` says that a library's code may read this value, so that every attribute counts."""
        value, miss_if = it.value, self.writer.miss_if
        if isinstance(value, int | float | complex | str | bytes | enum.Enum | np.generic | None):
            return self._compare(it)
        if (
            not isinstance(value, tuple | MethodType)
            and (first := self._seen.setdefault(id(value), it)) != it
        ):
            return miss_if(f"{it.code} is not {first.code}", it.path)
        if isinstance(value, torch.Tensor):
            self.tensors.append(it)
            kind, dtype = self._constant(TENSORS), self._constant(value.dtype)
            return miss_if(f"type({it.code}) not in {kind} or {it.code}.dtype is not {dtype}", it.path)
        if isinstance(value, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
            return self._compare(it)
        if isinstance(value, type | ModuleType):
            self._compare(it)
            return self._class(value, made=True) if isinstance(value, type) else self._module(it)
        miss_if(f"type({it.code}) is not {self._constant(type(value))}", it.path)
        if isinstance(value, FunctionType):
            return self._function(it)
        self._class(type(value), made=False)
        self._contents(it, whole)

    def _contents(self, it: Found, whole: bool) -> None:
        value = it.value
        if isinstance(value, np.ndarray):
            self.holders[it.path] = it
            self._compare(Found(_snapshot(value), f"{self._constant(_snapshot)}({it.code})", it.path))
        elif isinstance(value, set | frozenset):
            self.holders[it.path] = it
            self.writer.miss_if(f"{it.code} != {self._constant(frozenset(value))}", it.path)
        elif isinstance(value, dict):
            self._entries(it, whole)
        elif isinstance(value, tuple | list | collections.deque):
            self._items(it, whole)
        elif isinstance(value, weakref.ref):
            self._visit(self.writer.bind(value(), f"{it.code}()", it.path), whole)
        elif parts := _parts(value):
            self._attributes(it, parts)
        elif not self._is_transparent(value):
            self._compare(it)
        if hasattr(value, "__dict__") and not isinstance(value, MethodType):
            self._instance(it, whole)
        self._attributes(it, self._slots(value))

    def _is_transparent(self, value: Any) -> bool:
        """Whether its attributes are all there is to it."""
        known = isinstance(value, torch.nn.Module | SimpleNamespace) or is_ordinary(value)
        return known or is_users(type(value).__module__, self._home)

    def _compare(self, it: Found) -> None:
        """Identity is the usual case and the quickest. Past that, 1 is not 1.0, nor 0.0 the same as -0.0."""
        same = self._constant(it.value)
        self.writer.miss_if(
            f"{it.code} is not {same} and {self._constant(_differ)}({it.code}, {same})", it.path
        )

    def _items(self, it: Found, whole: bool) -> None:
        count = len(it.value)
        self.holders[it.path] = it
        self.writer.miss_if(f"len({it.code}) != {count}", it.path)
        for item in self.writer.unpack(it.value, it.code, (f"{it.path}[{n}]" for n in range(count))):
            self._visit(item, whole)

    def _entries(self, it: Found, whole: bool = False, owner: str = "") -> None:
        """A registry's entries read as attributes of its `owner`."""
        self.holders[it.path] = it
        if not it.value:
            return self.writer.miss_if(it.code, it.path)
        keys = tuple(it.value)
        self.writer.miss_if(f"tuple({it.code}) != {self._constant(keys)}", it.path)
        paths = (f"{owner}.{key}" if owner else f"{it.path}[{key!r}]" for key in keys)
        for item in self.writer.unpack(it.value.values(), f"{it.code}.values()", paths):
            self._visit(item, whole)

    def _named(self, scope: Found, names: Iterable[str], owner: str, whole: bool = False) -> None:
        self.holders[scope.path] = scope
        for name in names:
            code = f"{scope.code}[{self._constant(name)}]"
            self._visit(self.writer.bind(scope.value[name], code, f"{owner}.{name}"), whole)

    def _attributes(self, it: Found, names: Iterable[str]) -> None:
        for name in names:
            code = f"getattr({it.code}, {self._constant(name)}, None)"
            self._visit(self.writer.bind(getattr(it.value, name, None), code, f"{it.path}.{name}"))

    def _slots(self, value: Any) -> list[str]:
        return [
            name
            for base in type(value).__mro__
            if "__slots__" in vars(base) and not is_plumbing(base.__module__)
            for name, member in vars(base).items()
            if isinstance(member, MemberDescriptorType)
        ]

    def _instance(self, it: Found, whole: bool) -> None:
        scope = self.writer.bind(vars(it.value), f"{it.code}.__dict__", f"vars({it.path})")
        kind, is_module = type(it.value), isinstance(it.value, torch.nn.Module)
        libraries = [
            base
            for base in kind.__mro__
            if base is not torch.nn.Module
            and not is_plumbing(base.__module__)
            and not is_users(base.__module__, self._home)
        ]
        # A library's methods are not read, so they may use anything. A robot's node merely derives from one.
        inherits = bool(libraries) and (is_module or kind in libraries)
        whole = inherits or (whole and not is_module and not is_plumbing(kind.__module__))
        names = [name for name in scope.value if not (is_module and name in _MODULE_PARTS)]
        if whole or (self._names & _REFLECTIVE and not isinstance(it.value, logging.Logger)):
            self.writer.miss_if(f"len({scope.code}) != {len(scope.value)}", scope.path)
        else:
            names = [name for name in names if name in self._names]
            if absent := frozenset(self._names - scope.value.keys()):
                self.writer.miss_if(f"not {self._constant(absent)}.isdisjoint({scope.code})", scope.path)
        self._named(scope, names, it.path, whole)
        for name in _REGISTRIES if is_module else ():
            registry = Found(scope.value[name], f"{scope.code}[{name!r}]", f"{it.path}.{name}")
            self._entries(registry, owner=it.path)

    def _class(self, kind: type, *, made: bool) -> None:
        """`made` says that the code mentions the class itself, and so may construct it."""
        if (kind, made) in self._classes:
            return
        self._classes.add((kind, made))
        members = {
            name: member
            for base in kind.__mro__
            if is_users(base.__module__, self._home)
            for name, member in vars(base).items()
            if self._may_use(name, member, made)
        }
        self._attributes(Found(kind, self._constant(kind), kind.__qualname__), members)
        # An overridden method may still run, through `super`.
        for base in kind.__mro__[1:]:
            self._class(base, made=made)

    def _may_use(self, name: str, member: Any, made: bool) -> bool:
        if name.startswith("__"):
            return isinstance(member, FunctionType) and (made or name not in _UNUSED)
        return name in self._names or (bool(self._names & _REFLECTIVE) and not name.startswith("_abc"))

    def _module(self, it: Found) -> None:
        if is_users(it.value.__name__, self._home):
            scope = Found(vars(it.value), self._constant(vars(it.value)), f"vars({it.value.__name__})")
            self._named(scope, [name for name in scope.value if name in self._names], it.value.__name__)

    def _function(self, it: Found) -> None:
        function, writer = it.value, self.writer
        code, scope = function.__code__, function.__globals__
        module = scope.get("__name__", "")
        own = is_users(module, self._home)
        writer.miss_if(f"{it.code}.__code__ is not {self._constant(code)}", it.path)
        for n, (name, cell) in enumerate(zip(code.co_freevars, function.__closure__ or ())):
            # A method's own class, or one that a wrapper holds, is not there to be constructed.
            if is_filled(cell) and name != "__class__" and (own or not isinstance(cell.cell_contents, type)):
                holder = Found(cell, f"{it.code}.__closure__[{n}]", f"{it.path}.{name}")
                self.holders[f"the cell of {holder.path}"] = holder
                self._visit(writer.bind(cell.cell_contents, f"{holder.code}.cell_contents", holder.path))
        if not own:
            return
        names = names_in(code)
        self._names.update(names)
        self._attributes(it, [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)])
        self._attributes(it, [name for name in vars(function) if name in self._names])
        found = writer.bind(scope, f"{it.code}.__globals__", f"the globals of {it.path}")
        self._named(found, [name for name in names if name in scope], module)
        for name in names:  # it may import these as it runs
            if name not in scope and name in sys.modules and is_users(name, self._home):
                self._visit(Found(sys.modules[name], self._constant(sys.modules[name]), name))


def is_filled(cell: CellType) -> bool:
    return cell != CellType()


def _parts(value: Any) -> tuple[str, ...]:
    """The attributes through which a built-in wrapper reaches the user's code."""
    if isinstance(value, MethodType):
        return "__func__", "__self__"
    if isinstance(value, functools.partial):
        return "func", "args", "keywords"
    if isinstance(value, functools._lru_cache_wrapper):
        return ("__wrapped__",)
    if isinstance(value, functools.cached_property):
        return ("func",)
    return ("fget",) if isinstance(value, property) else ()


def _snapshot(array: Any) -> tuple[Any, ...]:
    return array.dtype, array.shape, array.tobytes()


def _differ(new: Any, old: Any) -> bool:
    if type(new) is not type(old):
        return True
    return repr(new) != repr(old) if isinstance(old, float | complex | np.inexact) else bool(new != old)


def _argument_names(function: Callable[..., Any], count: int) -> list[str]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    named = code.co_varnames[: code.co_argcount] if code else ()
    return [named[n] if n < len(named) else f"args[{n - len(named)}]" for n in range(count)]
