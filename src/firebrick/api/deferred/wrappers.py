"""What `compile` returns when it is given no examples: a function for a function, a module for a module."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from firebrick.api.deferred.builds import Options
from firebrick.api.deferred.dispatch import Dispatcher
from firebrick.build import check_device


def defer(source: Any, options: Options) -> Any:
    check_device(options.device or "cpu")
    if isinstance(source, staticmethod | classmethod):
        return type(source)(defer(source.__func__, options))
    return _module(source, options) if isinstance(source, torch.nn.Module) else _function(source, options)


def _function(function: Callable[..., Any], options: Options) -> Callable[..., Any]:
    """A plain function, so that it binds as a method and pickles by name, as the original did."""
    call = Dispatcher(options).call

    @functools.wraps(function, updated=())
    def compiled(*args: Any, **kwargs: Any) -> Any:
        return call(function, args, kwargs)

    return compiled


def _module(module: torch.nn.Module, options: Options) -> torch.nn.Module:
    """The same module under a subclass whose calls are compiled. The two have one set of attributes."""
    base = type(module)

    def call(self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return base.__call__(self, *args, **kwargs)

    members = {
        "__call__": _function(call, options),
        "__reduce_ex__": lambda self, _protocol: (defer, (_viewed_as(base, self), options)),
        "__module__": base.__module__,
    }
    return _viewed_as(type(base.__name__, (base,), members), module)


def _viewed_as(kind: type[torch.nn.Module], module: torch.nn.Module) -> torch.nn.Module:
    view = object.__new__(kind)
    object.__setattr__(view, "__dict__", vars(module))
    return view
