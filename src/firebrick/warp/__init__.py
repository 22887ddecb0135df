"""`wp.launch` for NVIDIA Warp, on every core of the CPU and from any thread."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

try:
    import warp as wp
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "firebrick.warp needs Warp.\nInstall it: pip install 'firebrick[warp]'"
    ) from error

from firebrick.warp.claims import EVERYTHING, in_turn

__all__ = ["launch"]

_starting = threading.Lock()
os.register_at_fork(
    before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_starting.release
)
_started = _tested = False
_launching: Any = None  # the module, once it has passed the self-test


def launch(
    kernel: Any,
    dim: int | Sequence[int],
    inputs: Sequence[Any] = (),
    outputs: Sequence[Any] = (),
    adj_inputs: Sequence[Any] = (),
    adj_outputs: Sequence[Any] = (),
    device: Any = None,
    stream: Any = None,
    adjoint: bool = False,
    record_tape: bool = True,
    record_cmd: bool = False,
    max_blocks: int = 0,
    block_dim: int | None = None,
) -> Any:
    """Takes the arguments of `wp.launch`, and gives its result. On the CPU, it returns when that is ready."""
    if not _started:
        _start()
    target = wp.get_device(device) if stream is None else stream.device
    if target.is_cpu:
        if not _tested:
            _test()
        plain = _launching and not (adjoint or adj_inputs or adj_outputs or record_cmd)
        if plain and _launching.launch(kernel, dim, [*inputs, *outputs], target, record_tape):
            return None

    def in_warp() -> Any:
        given = list(inputs), list(outputs), list(adj_inputs), list(adj_outputs)
        return wp.launch(
            kernel, dim, *given, device, stream, adjoint, record_tape, record_cmd, max_blocks, block_dim
        )

    return in_turn(lambda: [EVERYTHING], in_warp) if target.is_cpu else in_warp()


def _start() -> None:
    global _started
    with _starting:
        wp.init()
        _started = True


def _test() -> None:
    global _launching, _tested
    with _starting:
        if _tested:
            return
        try:
            launching = import_module("firebrick.warp.launching")
            if launching.is_suspended():
                return
            passed, cause = import_module("firebrick.warp.self_test").passes(), "an unexpected result"
        except Exception as error:
            passed, cause = False, repr(error)
        _launching, _tested = launching if passed else None, True
    if not passed:
        warnings.warn(
            f"Warp {wp.__version__} failed Firebrick's self-test with {cause}, so launches on the CPU run on "
            "one core, one at a time.\nInstall a version that it knows: pip install 'firebrick[warp]'",
            RuntimeWarning,
            stacklevel=3,
        )
