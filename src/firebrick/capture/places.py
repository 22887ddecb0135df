"""Finding the user's own source line among the frames of torch and Firebrick."""

from __future__ import annotations

import linecache
import os
import re
import sysconfig
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any

import sympy
import torch

Line = tuple[str, int]  # a file, and a number in it

_PACKAGES = (*torch.__path__, *sympy.__path__, os.path.dirname(os.path.dirname(__file__)))
_LIBRARIES = (*(package + os.sep for package in _PACKAGES), "<eval", "<string>", "<frozen")
_CALLER = os.path.join(os.path.dirname(__file__), "calls.py")  # where the model is called from
_INTERPRETER = os.path.join(os.path.dirname(__file__), "script", "interpreter.py")
_STANDARD = sysconfig.get_path("stdlib")
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


def _is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES) and os.path.dirname(file) != _STANDARD


def _innermost(frames: Iterable[Line]) -> Line | None:
    return next((frame for frame in reversed(list(frames)) if _is_users(frame[0])), None)


def running(frame: FrameType | None) -> Line | None:
    """The file and line of the user's model that this frame was called from."""
    while frame and (file := frame.f_code.co_filename) != _CALLER:
        if _is_users(file):
            return file, frame.f_lineno
        if line := _of_generated(frame) if file.startswith("<eval") else _of_script(frame):
            return line
        frame = frame.f_back
    return None


def _of_generated(frame: FrameType) -> Line | None:
    """An exported program runs as generated code, whose nodes remember the lines that they came from."""
    module = frame.f_locals.get("self")
    if not isinstance(module, torch.fx.GraphModule):
        return None
    name = linecache.getline(frame.f_code.co_filename, frame.f_lineno).partition("=")[0].strip()
    return next((in_trace(node.stack_trace or "") for node in module.graph.nodes if node.name == name), None)


def _of_script(frame: FrameType) -> Line | None:
    """TorchScript's steps remember their lines too."""
    step = frame.f_locals.get("step") if frame.f_code.co_filename == _INTERPRETER else None
    return step.line if step else None


def in_trace(stack_trace: str) -> Line | None:
    return _innermost((file, int(line)) for file, line in _FRAME.findall(stack_trace))


def of_error(error: BaseException) -> Line | None:
    frames = traceback.walk_tb(error.__traceback__)
    return _innermost(_of_script(frame) or (frame.f_code.co_filename, line) for frame, line in frames)


def of_guard(guard: Any) -> Line | None:
    """Where the model's own code branched. An operator's guard has no such line."""
    frame = guard.sloc.framework_loc
    return _innermost(
        [(frame.filename, frame.lineno or 0)] if isinstance(frame, traceback.FrameSummary) else []
    )


def text(line: Line | None) -> str:
    """As `file.py:12`. A graph is saved, so it names no directory."""
    return f"{os.path.basename(line[0])}:{line[1]}" if line else ""


def at(place: Line | str | None) -> str:
    return f" at {place if isinstance(place, str) else text(place)}" if place else ""
