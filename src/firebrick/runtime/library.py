"""Maps the images that `lang.linking` lays out, and unmaps each when nothing refers to it any more."""

from __future__ import annotations

import ctypes
import json
import mmap
import os
import struct
import threading
import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager

from firebrick.errors import DeviceError

_process = ctypes.CDLL(None, use_errno=True)
_process.mmap.restype = ctypes.c_ssize_t
_process.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64
_process.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_process.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t

_toolchain = threading.RLock()

# A child forked while another thread is inside LLVM would find LLVM's locks held for ever.
os.register_at_fork(
    before=_toolchain.acquire, after_in_parent=_toolchain.release, after_in_child=_toolchain.release
)


def toolchain() -> AbstractContextManager[object]:
    """The right to use LLVM. Calling and dropping models never need it."""
    return _toolchain


class Library:
    """Loaded code, in memory that is never writable and executable at once. It is valid while this lives."""

    def __init__(self, image: bytes, exports: Iterable[str]) -> None:
        line, _, code = image.partition(b"\n")
        header = json.loads(line)
        imports = struct.pack(f"{len(header['imports'])}Q", *map(_imported, header["imports"]))

        # Not an `mmap` object, which the interpreter's exit could unmap under a daemon thread.
        start = _process.mmap(None, len(code), mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        if start == -1:
            raise MemoryError(f"There is no room for {len(code)} bytes of code.")
        weakref.finalize(self, _process.munmap, start, len(code)).atexit = False
        ctypes.memmove(start, code, len(code))
        ctypes.memmove(start, imports, len(imports))
        _make_executable(start, len(code))
        self._addresses: dict[str, int] = {name: start + header["exports"][name] for name in exports}

    def __getitem__(self, name: str) -> int:
        return self._addresses[name]


def _imported(name: str) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.in_dll(_process, name))
    except ValueError:
        raise DeviceError(
            f"Compiled code needs `{name}`, which this process does not export.\n"
            "A program that embeds Python must link it with -rdynamic, or open it with RTLD_GLOBAL."
        ) from None


def _make_executable(start: int, size: int) -> None:
    if _process.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
        raise DeviceError(
            f"This process may not make memory executable ({os.strerror(ctypes.get_errno())}), so it cannot "
            "run compiled code.\n"
            "Allow that in its sandbox: see SELinux's execmem and systemd's MemoryDenyWriteExecute."
        )
    if os.uname().machine == "aarch64":
        # Arm's instruction cache does not see writes. NumPy has loaded this library already.
        ctypes.CDLL("libgcc_s.so.1")["__clear_cache"](ctypes.c_void_p(start), ctypes.c_void_p(start + size))
