"""The per-user cache of machine code. It only ever saves time: whatever goes wrong with it is a miss."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

import llvmlite  # its version only: LLVM is in `llvmlite.binding`

# Code holds no weights, so this is room for some hundreds of large models.
MAX_BYTES = 256 * 2**20
# After an overflow, this share is kept. Deleting in batches keeps most stores from deleting at all.
KEPT_SHARE = 0.75


@dataclass(frozen=True)
class Code:
    """An image, and the JSON values that say how to use it."""

    image: bytes
    manifest: Any


def _digest_source() -> str:
    package = os.path.dirname(os.path.dirname(__file__))
    digest = hashlib.sha256()
    for folder, names in sorted((folder, names) for folder, _, names in os.walk(package)):
        for path in sorted(f"{folder}/{name}" for name in names if name.endswith(".py")):
            with open(path, "rb", buffering=0) as file:
                digest.update(b"%s\0%s\0" % (os.fsencode(path.removeprefix(package)), file.read()))
    return digest.hexdigest()


# Taken on import, so that it describes the source that is running even if the package is upgraded later.
_SOURCE = _digest_source()


def directory() -> Path:
    """Where the XDG specification puts it. A process with no home has none."""
    for base in os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache"):
        if os.path.isabs(base):
            return Path(base, "firebrick")
    raise FileNotFoundError("there is neither a home nor an XDG_CACHE_HOME")


def key(subject: str, target: object) -> str:
    """The name of the code for `subject` on `str(target)`, covering everything else that it depends on."""
    python = EXTENSION_SUFFIXES[0]  # names the interpreter's ABI
    parts = subject, str(target), _SOURCE, llvmlite.__version__, python
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def fetch(key: str) -> Code | None:
    try:
        path = _private(directory()) / key
        checksum, _, content = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    if checksum != _checksum(key, content):
        return None
    with contextlib.suppress(OSError):
        path.touch()  # the least recently used go first
    manifest, _, image = content.partition(b"\n")
    return Code(image, json.loads(manifest))


def store(key: str, code: Code) -> None:
    content = json.dumps(code.manifest).encode() + b"\n" + code.image
    with contextlib.suppress(OSError):
        directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = _private(directory())
        draft = folder / f"{key}.{os.urandom(8).hex()}"
        try:
            draft.write_bytes(_checksum(key, content) + b"\n" + content)
            draft.replace(folder / key)
        finally:
            draft.unlink(missing_ok=True)
        _trim(folder)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).hexdigest().encode()


def _private(folder: Path) -> Path:
    """What lies in the folder gets executed, so nobody else may be able to put anything there."""
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"{folder} is not private to this user")
    return folder


def _trim(folder: Path) -> None:
    with os.scandir(folder) as entries:
        files = [(entry.stat(), entry.path) for entry in entries if entry.is_file()]
    size = sum(status.st_size for status, _ in files)
    if size <= MAX_BYTES:
        return
    for status, path in sorted(files, key=lambda file: file[0].st_mtime_ns):
        if size <= MAX_BYTES * KEPT_SHARE:
            break
        os.unlink(path)
        size -= status.st_size
