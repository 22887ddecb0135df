"""What all models in a process share: the native entry, the thread pool, and the record that both read."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from firebrick.runtime import cache
from firebrick.runtime.cores import usable_cores
from firebrick.runtime.layout import PROCESS, address, record
from firebrick.runtime.library import Library, toolchain
from firebrick.runtime.target import host, numpy_core

T = TypeVar("T")

METH_KEYWORDS, METH_FASTCALL = 0x2, 0x80
# Positions in the tables of C functions, counted in words.
NUMPY_NEW_FROM_DESCR = 94
DLPACK_TO_OBJECT, DLPACK_FROM_OBJECT = 4, 5


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _python(name: str, returns: Any, *parameters: Any) -> Any:
    """A function of CPython, typed without touching the declarations that `ctypes.pythonapi` shares."""
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


_keep = _python("Py_IncRef", None, ctypes.py_object)
_open_capsule = _python(
    "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_int64), ctypes.py_object, ctypes.c_char_p
)
_new_function = _python(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


def _immortal(value: T) -> T:
    """Workers and daemon threads go on using it while the interpreter shuts down."""
    _keep(value)
    return value


def _shared_library(name: str) -> Library:
    """The code that `runtime.native.<name>` writes, which is imported only if the cache lacks it."""
    key = cache.key(name, host())
    code = cache.fetch(key)
    if code is None:
        from firebrick.runtime.native import compile_shared

        code = compile_shared(name)
        cache.store(key, code)
    return _immortal(Library(code.image, code.manifest))


@functools.cache
def _entry_library() -> Library:
    return _shared_library("entry")


@functools.cache
def _pool_library() -> Library:
    return _shared_library("pool")


@functools.cache
def _method() -> _MethodDef:
    return _immortal(_MethodDef(b"model", _entry_library()["call"], METH_FASTCALL | METH_KEYWORDS, None))


def native_callable(entry: NDArray[Any]) -> Callable[..., Any]:
    """A built-in function that runs the native entry with this `ENTRY` record."""
    function: Callable[..., Any] = _new_function(ctypes.addressof(_method()), entry, None)
    return function


def load_shared_code(*, pool: bool) -> None:
    """Get ready for calls, so that the first is as quick as any other."""
    with toolchain():
        _method()
        if pool:
            shared["share"] = _pool_library()["share"]
            _start_pool()


def _start_pool() -> None:
    """Start the workers unless they are running. The GIL is kept, so threads cannot race here."""
    start = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(_pool_library()["start"])
    start(address(shared), usable_cores())


def _forget_threads() -> None:
    """A forked child has no workers and no other callers. Its first large call starts a new pool."""
    shared["cores"] = shared["callers"] = 0


def ticks() -> int:
    """The clock that kernels are profiled by."""
    now: int = ctypes.PYFUNCTYPE(ctypes.c_int64)(_entry_library()["ticks"])()
    return now


@functools.cache
def admit_tensors(torch: Any) -> None:
    """Let the native entry read and make tensors. Without DLPack's table they keep to the Python path."""
    capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if capsule is None:
        return
    table = _open_capsule(capsule, b"dlpack_exchange_api")
    if table[0] & 0xFFFFFFFF == 1 and table[DLPACK_FROM_OBJECT]:  # the major version; an optional function
        shared["view_tensor"], shared["wrap_tensor"] = table[DLPACK_FROM_OBJECT], table[DLPACK_TO_OBJECT]
        shared["is_negated"] = torch._C.TensorBase.is_neg
        # Last, since a call on another thread takes the native path as soon as it sees these.
        shared["tensor_type"][0], shared["parameter_type"][0] = torch.Tensor, torch.nn.Parameter


shared = _immortal(
    record(
        PROCESS,
        none=None,
        false=False,
        array_type=np.ndarray,
        byte_dtype=np.dtype(np.uint8),
        new_array=_open_capsule(numpy_core()._ARRAY_API, None)[NUMPY_NEW_FROM_DESCR],
        start_pool=_start_pool,
    )
)
os.register_at_fork(after_in_child=_forget_threads)
