"""Opening a TorchScript file, whatever device it was saved on."""

from __future__ import annotations

import importlib
import os
import re
import warnings
import zipfile
from importlib.util import find_spec
from typing import Any

import torch

from firebrick.errors import CompileError

_UNKNOWN = re.compile(r"Unknown builtin op: (\w+)::(\w+)")


def is_script_file(path: str | os.PathLike[str]) -> bool:
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def load(path: str | os.PathLike[str]) -> Any:
    try:
        with warnings.catch_warnings(), open(path, "rb") as file:
            warnings.filterwarnings("ignore", message=".*deprecated")
            return torch.jit.load(file, map_location="cpu")  # type: ignore[no-untyped-call]
    except RuntimeError as error:
        if not (unknown := _UNKNOWN.search(str(error))):
            raise
    library, name = unknown.groups()
    # Only torchvision is imported unasked: a file does not get to choose what runs.
    if library == "torchvision" and find_spec(library):
        importlib.import_module(library)
        if hasattr(torch.ops.torchvision, name):
            return load(path)
    remedy = (
        "Install the version of torch that wrote the file."
        if library in ("aten", "prim")
        else f"Register it before compiling: `import {library}`, or torch.ops.load_library for a binary."
    )
    raise CompileError(f"{os.fspath(path)} uses the operator `{library}::{name}`, which is unknown. {remedy}")
