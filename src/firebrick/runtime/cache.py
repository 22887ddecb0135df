"""The per-user cache of machine code. It only ever saves time: whatever goes wrong with it is a miss.

Every load passes through here, so it does without `pathlib`, which is slow to import.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

import llvmlite  # its version only: LLVM is in `llvmlite.binding`

from firebrick.graph.digest import digest
from firebrick.graph.frozen import frozen

# Code holds no weights, so this is room for some hundreds of large models.
MAX_BYTES = 256 * 2**20
# After an overflow, this share is kept. Deleting in batches keeps most stores from deleting at all.
KEPT_SHARE = 0.75

_WRITE_NO_CODE = {"__pycache__", "capture", "cli", "verify"}


@frozen
class Code:
    """An image, and the JSON values that say how to use it."""

    image: bytes
    manifest: Any


def _sources(folder: str) -> Iterator[tuple[str, str]]:
    """Digests of their content, since container images and package stores give every file the same time."""
    for name in sorted(os.listdir(folder)):
        path = f"{folder}/{name}"
        if name.endswith(".py"):
            yield name, digest(_read(path))
        elif name not in _WRITE_NO_CODE and os.path.isdir(path):
            yield from _sources(path)


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


# Taken on import, so that it describes the source that is running even if the package is upgraded later.
_SOURCE = digest(repr(list(_sources(os.path.dirname(os.path.dirname(__file__))))).encode())


def directory() -> str:
    """Where the XDG specification puts it. A process with no home has none."""
    for base in os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache"):
        if os.path.isabs(base):
            return os.path.join(base, "firebrick")
    raise FileNotFoundError("there is neither a home nor an XDG_CACHE_HOME")


def open_directory() -> str:
    """The directory, made if need be, or an `OSError` that says why it cannot be used."""
    os.makedirs(directory(), mode=0o700, exist_ok=True)
    return _private(directory())


def key(subject: str, target: object) -> str:
    """The name of the code for `subject` on `str(target)`, covering everything else that it depends on."""
    python = EXTENSION_SUFFIXES[0]  # names the interpreter's ABI
    parts = subject, str(target), _SOURCE, llvmlite.__version__, python
    return digest(repr(parts).encode())


def fetch(key: str) -> Code | None:
    try:
        path = os.path.join(_private(directory()), key)
        checksum, _, content = _read(path).partition(b"\n")
    except OSError:
        return None
    if checksum != _checksum(key, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used go first
    manifest, _, image = content.partition(b"\n")
    return Code(image, json.loads(manifest))


def store(key: str, code: Code) -> None:
    content = json.dumps(code.manifest).encode() + b"\n" + code.image
    with contextlib.suppress(OSError):
        folder = open_directory()
        draft = f"{folder}/{key}.{os.urandom(8).hex()}"
        try:
            with open(draft, "xb") as file:
                file.write(_checksum(key, content) + b"\n" + content)
            os.replace(draft, f"{folder}/{key}")
        finally:
            with contextlib.suppress(OSError):
                os.unlink(draft)
        _trim(folder)


def _checksum(key: str, content: bytes) -> bytes:
    return digest(key.encode() + content).encode()


def _private(folder: str) -> str:
    """What lies in the folder gets executed, so nobody else may be able to put anything there."""
    status = os.stat(folder)
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"{folder} is not private to this user")
    return folder


def entries(folder: str) -> list[tuple[os.stat_result, str]]:
    with os.scandir(folder) as listing:
        return [(entry.stat(), entry.path) for entry in listing if entry.is_file()]


def _trim(folder: str) -> None:
    files = entries(folder)
    size = sum(status.st_size for status, _ in files)
    if size <= MAX_BYTES:
        return
    for status, path in sorted(files, key=lambda file: file[0].st_mtime_ns):
        if size <= MAX_BYTES * KEPT_SHARE:
            break
        os.unlink(path)
        size -= status.st_size
