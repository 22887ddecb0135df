"""Whose code this is, and which names it mentions. The user's is read; a library's is trusted to stay put."""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Iterator
from types import CodeType

_INSTALLED = tuple(path + os.sep for path in (*site.getsitepackages(), site.getusersitepackages()))


def package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


def is_plumbing(module: str | None) -> bool:
    """Whether the module is Python's or Firebrick's, and so no part of any model."""
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    # The user's `code.py` or `test/` may share its name with a standard module.
    standard = package_of(module) in sys.stdlib_module_names and (
        not file or file.startswith(os.path.dirname(os.__file__))
    )
    return standard or package_of(module) == "firebrick"


def is_users(module: str | None, home: str) -> bool:
    """`home` is the decorated function's package, which is the user's even when it is installed."""
    if is_plumbing(module) or package_of(module) in ("torch", "numpy"):
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return package_of(module) == home or not file.startswith(_INSTALLED)


def names_in(code: CodeType) -> Iterator[str]:
    """The globals and attributes that the code, or any nested in it, mentions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)
