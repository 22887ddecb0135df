"""The packages that Firebrick uses. Each is imported, since being installed does not mean that it works."""

from __future__ import annotations

import re
from collections.abc import Iterator
from importlib import import_module, metadata
from importlib.util import find_spec

from firebrick.cli.doctor.findings import Finding, Status

# The module that loads each one's native code, by the name that pip knows it by.
REQUIRED = {"numpy": "numpy", "llvmlite": "llvmlite.binding", "ml-dtypes": "ml_dtypes"}
OPTIONAL = {
    "torch": "Models load and run on the CPU without it. Install it to compile them, or to use a GPU.",
    "torchvision": "Only models that use its operators need it, to be compiled.",
}


def examine_libraries() -> Iterator[Finding]:
    for package, module in REQUIRED.items():
        yield _imported(package, module, required=True)
    for package, purpose in OPTIONAL.items():
        if find_spec(package):
            yield _imported(package, package, required=False)
        else:
            yield Finding(package, "absent", "not installed", purpose)


def _imported(package: str, name: str, *, required: bool) -> Finding:
    try:
        module = import_module(name)
        version = str(import_module(name.partition(".")[0]).__version__)
    except Exception as error:
        status: Status = "failed" if required else "warning"
        return Finding(package, status, f"cannot be imported: {error}", _remedy(package))
    if package == "llvmlite":
        version += f", with LLVM {'.'.join(map(str, module.llvm_version_info))}"
    return Finding(package, "ok", version)


def _remedy(package: str) -> str:
    if package != "torchvision":
        return f"Install it again: pip install --force-reinstall {package}"
    return (
        f"torchvision works only beside the very build of torch that it was made for{_mismatch()}.\n"
        "Install both at once, from one index: pip install --force-reinstall torch torchvision"
    )


def _mismatch() -> str:
    try:
        vision, torch = metadata.distribution("torchvision"), metadata.version("torch")
    except metadata.PackageNotFoundError:
        return ""
    wanted = [line for line in vision.requires or () if re.match(r"torch(?![\w-])", line)]
    return f": torchvision {vision.version} asks for {', '.join(wanted) or 'torch'}, and torch is {torch}"
