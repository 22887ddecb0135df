"""Finding the user's own source line among the frames of torch and Firebrick."""

from __future__ import annotations

import os
import re
import sysconfig
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any

import sympy
import torch

_FIREBRICK = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = (
    *(os.path.dirname(package.__file__) + os.sep for package in (torch, sympy)),
    _FIREBRICK,
    "<eval",
)
_STANDARD = sysconfig.get_path("stdlib")
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


def _is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES) and os.path.dirname(file) != _STANDARD


def _innermost(frames: Iterable[tuple[str, int]]) -> str:
    """`file.py:12` for the last of these frames that is the user's, or nothing."""
    places = [f"{os.path.basename(file)}:{line}" for file, line in frames if _is_users(file)]
    return places[-1] if places else ""


def running(frame: FrameType | None) -> tuple[str, int] | None:
    """The file and line of the user's model that this frame was called from."""
    while frame and not frame.f_code.co_filename.endswith(os.path.join("firebrick", "capture", "calls.py")):
        if _is_users(frame.f_code.co_filename):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None


def in_trace(stack_trace: str) -> str:
    return _innermost((file, int(line)) for file, line in _FRAME.findall(stack_trace))


def of_error(error: BaseException) -> str:
    frames = traceback.walk_tb(error.__traceback__)
    return _innermost((frame.f_code.co_filename, line) for frame, line in frames)


def at(place: str) -> str:
    return f" at {place}" if place else ""


def of_guard(guard: Any) -> str:
    frame = guard.sloc.framework_loc
    return (
        _innermost([(frame.filename, frame.lineno or 0)]) if isinstance(frame, traceback.FrameSummary) else ""
    )
