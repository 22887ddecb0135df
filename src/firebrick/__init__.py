"""Compile a PyTorch model once; call it from any thread, at any shape in its range."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from firebrick.errors import CompileError, DeviceError, Error, FormatError, InputError

if TYPE_CHECKING:
    from firebrick.api import Input, Model, compile, load

__all__ = [
    "CompileError",
    "DeviceError",
    "Error",
    "FormatError",
    "Input",
    "InputError",
    "Model",
    "compile",
    "load",
]


def __getattr__(name: str) -> Any:
    """The interface is imported at its first use, so that reading a file does not load LLVM."""
    if name in ("ray", "warp"):
        return import_module(f"firebrick.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'firebrick' has no attribute {name!r}")
    return getattr(import_module("firebrick.api"), name)
