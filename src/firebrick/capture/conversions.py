"""Python's own functions return plain numbers, which would freeze a size. These keep it symbolic."""

from __future__ import annotations

import builtins
import contextlib
import linecache
import math
import re
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor

from firebrick.capture.places import Line

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_CONVERSION = re.compile(r"(?<![\w.])(int|float)\(")


class _Conversion(type):
    """Stands for the built-in type that it derives from, and passes symbolic numbers through."""

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.__bases__)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        (plain,) = cls.__bases__
        if len(args) != 1 or not isinstance(args[0], (*_SYMBOLIC, FakeTensor)):
            return plain(*args, **kwargs)
        number = args[0].item() if isinstance(args[0], FakeTensor) else args[0]
        if isinstance(number, torch.SymBool):
            number = torch.sym_ite(number, 1, 0)
        return (torch.sym_int if plain is int else torch.sym_float)(number)


@contextlib.contextmanager
def kept_symbolic(modules: Iterable[ModuleType]) -> Iterator[None]:
    """Replace `len` and `math.sqrt` everywhere, and `int` and `float` in these modules.

    For anything but a traced value they do what they did, so other threads are not disturbed. The types can
    be told from the originals, so they are replaced only where they have frozen a size.
    """
    length, root = builtins.len, math.sqrt

    def len_(value: Any, /) -> Any:
        return value.shape[0] if type(value) is FakeTensor and value.ndim else length(value)

    def sqrt(value: Any, /) -> Any:
        return torch.sym_sqrt(value) if isinstance(value, _SYMBOLIC) else root(value)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(builtins, "len", len_))
        stack.enter_context(mock.patch.object(math, "sqrt", sqrt))
        for module in modules:
            for plain in (int, float):
                if plain.__name__ not in vars(module):
                    stand_in = _Conversion(plain.__name__, (plain,), {})
                    stack.enter_context(mock.patch.object(module, plain.__name__, stand_in, create=True))
        yield


def converting(lines: Iterable[Line | None]) -> set[ModuleType]:
    """The modules in which any of these source lines calls `int` or `float`."""
    files = {file for file, line in filter(None, lines) if _CONVERSION.search(linecache.getline(file, line))}
    modules = list(sys.modules.values()) if files else []
    return {module for module in modules if getattr(module, "__dict__", {}).get("__file__") in files}
