"""The per-user cache of machine code. It only ever saves time: whatever goes wrong with it is a miss."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import platformdirs

from firebrick.runtime.target import Target

# Code holds no weights, so this is room for some hundreds of large models.
MAX_BYTES = 256 * 2**20
# After an overflow, this share is kept. Deleting in batches keeps most stores from deleting at all.
KEPT_SHARE = 0.75


@dataclass(frozen=True)
class Code:
    """An object file, and the JSON values that say how to use it."""

    image: bytes
    manifest: Any


def _digest_source() -> str:
    package = Path(__file__).parent.parent
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(b"%s\0%s\0" % (os.fsencode(path.relative_to(package)), path.read_bytes()))
    return digest.hexdigest()


# Taken on import, so that it describes the source that is running even if the package is upgraded later.
_SOURCE = _digest_source()


def directory() -> Path:
    return platformdirs.user_cache_path("firebrick")


def key(subject: str, target: Target) -> str:
    """The name of the code for `subject`, covering everything else that the code depends on."""
    python = sysconfig.get_config_var("SOABI")
    parts = (
        subject,
        _SOURCE,
        llvm.llvm_version_info,
        python,
        target.triple,
        target.cpu,
        sorted(target.features),
    )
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
