"""Writing a file so that readers see the old one or the new one, whole."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, which takes the place and permissions of `path` if the block ends well."""
    target = os.path.realpath(path)
    old = os.stat(target) if os.path.exists(target) else None
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EEXIST, "Not a regular file, so it is left as it is", os.fspath(path))
    # Not derived from the target's name, which may already be as long as a name can be.
    draft = os.path.join(os.path.dirname(target), f".firebrick-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            if old:
                os.chmod(draft, stat.S_IMODE(old.st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.filename == draft:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
