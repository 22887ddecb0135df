"""Loads object files into the process, and unloads each when nothing refers to it any more."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm

from firebrick.errors import DeviceError

_toolchain = threading.RLock()
_dropped: list[tuple[Any, Any]] = []

# A child forked while another thread is inside LLVM would find LLVM's locks held for ever.
os.register_at_fork(
    before=_toolchain.acquire, after_in_parent=_toolchain.release, after_in_child=_toolchain.release
)


@contextmanager
def toolchain() -> Iterator[None]:
    """The right to use LLVM. Calls of models never need it."""
    try:
        with _toolchain:
            yield
    finally:
        _unload_dropped()


class Library:
    """Linked code. Its addresses are valid for as long as it lives."""

    def __init__(self, image: bytes, exports: Iterable[str]) -> None:
        with toolchain():
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            try:
                llvm.check_jit_execution()
            except OSError as error:
                raise DeviceError(
                    f"This process may not make memory executable ({error}), so it cannot run compiled code. "
                    "Allow that in its sandbox: see SELinux's execmem and systemd's MemoryDenyWriteExecute."
                ) from None
            builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
            for name in exports:
                builder.export_symbol(name)
            # A JIT never forgets a library, even an unloaded one, so each has a JIT of its own.
            # JITLink puts all sections in one block. Mapped apart, code may be out of reach of its constants.
            jit = llvm.create_lljit_compiler(use_jit_link=True)
            self._tracker = builder.link(jit, "firebrick")
        weakref.finalize(self, _drop, self._tracker, jit).atexit = False  # daemon threads may still be inside

    def __getitem__(self, name: str) -> int:
        found: int = self._tracker[name]
        return found


def _drop(tracker: Any, jit: Any) -> None:
    _dropped.append((tracker, jit))
    _unload_dropped()


def _unload_dropped() -> None:
    """Dropping a model must not wait for another thread's build, which unloads the code when it ends."""
    while _dropped and _toolchain.acquire(blocking=False):
        try:
            for resource in _dropped.pop() if _dropped else ():
                resource.close()
        finally:
            _toolchain.release()
