"""Python's own functions return plain numbers, which would freeze a size. These keep it symbolic."""

from __future__ import annotations

import builtins
import contextlib
import linecache
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor

from firebrick.capture.places import Line
from firebrick.capture.symbols import SYMBOLIC

_CONVERSION = re.compile(r"(?<![\w.])(int|float)\(")


class _Conversion(type):
    """Stands for the built-in type that it derives from, and passes symbolic numbers through."""

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.__bases__)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        (plain,) = cls.__bases__
        if len(args) != 1 or not isinstance(args[0], (*SYMBOLIC, FakeTensor)):
            return plain(*args, **kwargs)
        number = args[0].item() if isinstance(args[0], FakeTensor) else args[0]
        if isinstance(number, torch.SymBool):
            number = torch.sym_ite(number, 1, 0)
        return (torch.sym_int if plain is int else torch.sym_float)(number)


@contextlib.contextmanager
def kept_symbolic(modules: Iterable[ModuleType]) -> Iterator[None]:
    """Replace `len`, `math.sqrt` and symbolic `//` everywhere, and `int` and `float` in these modules.

    For anything but a traced value they do what they did, so other threads are not disturbed. The types can
    be told from the originals, so they are replaced only where they have frozen a size.
    """
    length, root = builtins.len, math.sqrt

    def len_(value: Any, /) -> Any:
        return value.shape[0] if type(value) is FakeTensor and value.ndim else length(value)

    def sqrt(value: Any, /) -> Any:
        return torch.sym_sqrt(value) if isinstance(value, SYMBOLIC) else root(value)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(builtins, "len", len_))
        stack.enter_context(mock.patch.object(math, "sqrt", sqrt))
        for kind in (torch.SymInt, torch.SymFloat):
            stack.enter_context(
                mock.patch.object(kind, "__divmod__", lambda a, b: (a // b, a % b), create=True)
            )
            for name in ("__floordiv__", "__rfloordiv__"):
                stack.enter_context(mock.patch.object(kind, name, _floor_division(getattr(kind, name))))
        for module in modules:
            for plain in (int, float):
                if plain.__name__ not in vars(module):
                    stand_in = _Conversion(plain.__name__, (plain,), {})
                    stack.enter_context(mock.patch.object(module, plain.__name__, stand_in, create=True))
        yield


def _floor_division(method: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Torch traces `a // b` as `floor(a / b)`, but `1 / 0.1` rounds up to 10 where `1 // 0.1` is 9."""

    def exact(self: Any, other: Any) -> Any:
        a, b = (other, self) if method.__name__ == "__rfloordiv__" else (self, other)
        # No quotient rounds up to an integer if the divisor has only a few bits after the point.
        rounds = isinstance(b, torch.SymFloat) or (isinstance(b, float) and not (b * 1024).is_integer())
        if not rounds or isinstance(a, torch.Tensor):
            return method(self, other)
        return torch.floor_divide(*(torch.scalar_tensor(x, dtype=torch.float64) for x in (a, b))).item()

    return exact


def converting(lines: Iterable[Line | None]) -> set[ModuleType]:
    """The modules in which any of these source lines calls `int` or `float`."""
    files = {file for file, line in filter(None, lines) if _CONVERSION.search(linecache.getline(file, line))}
    modules = list(sys.modules.values()) if files else []
    return {module for module in modules if getattr(module, "__dict__", {}).get("__file__") in files}
