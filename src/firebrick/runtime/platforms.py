"""The platforms that generated code can run on."""

import os
import sys

from firebrick.errors import DeviceError

# The supported architectures, with the features that each has even where LLVM cannot find that out.
BASELINES = {"x86_64": {"sse2"}, "aarch64": {"neon"}}


def check_platform() -> None:
    """Generated code follows Linux's calling conventions, reads CPython's objects, and relies on the GIL."""
    if sys.platform != "linux":
        found = sys.platform
    elif os.uname().machine not in BASELINES:
        found = os.uname().machine
    elif sys.maxsize < 2**32:
        found = "a 32-bit Python"
    elif sys.implementation.name != "cpython":
        found = sys.implementation.name
    elif "t" in sys.abiflags:
        found = "a free-threaded Python"
    else:
        return
    raise DeviceError(
        f"Firebrick does not run on {found}.\n"
        "Use the ordinary 64-bit CPython on Linux, on x86-64 or Arm. A container or WSL will do."
    )
