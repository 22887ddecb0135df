"""Whose code this is. The user's is read; a library's is trusted to stay put."""

from __future__ import annotations

import os
import site
import sys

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
