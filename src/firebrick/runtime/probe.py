"""Checks newly built code against the results that PyTorch gave when the model was compiled."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from firebrick.errors import DeviceError, FormatError, InputError
from firebrick.graph.nodes import Probe
from firebrick.runtime.executable import Executable
from firebrick.runtime.state import State


def check_probe(executable: Executable, probe: Probe, processor: str) -> None:
    call = executable.caller(1, State(executable.initial_state)).flat_call()
    try:
        results = call(*(array.copy() for array in probe.inputs))
    except InputError as error:
        raise FormatError(
            f"The model refuses its own test input ({str(error).splitlines()[0]}) Compile it again."
        ) from error
    for position, (result, expected, tolerance) in enumerate(zip(results, probe.expected, probe.tolerances)):
        if not _agrees(result, expected, tolerance):
            raise DeviceError(
                f"The code built for this {processor} does not reproduce result {position} of the model's "
                f"own test input, to within {tolerance:.3g}.\n"
                "Run `firebrick.compile` on this machine, which names the operator at fault, and report that."
            )


def _agrees(result: NDArray[Any], expected: NDArray[Any], tolerance: float) -> bool:
    if tolerance == np.inf:  # a random result, whose very size may vary
        return True
    if result.shape != expected.shape or result.dtype != expected.dtype:
        return False
    wide = np.complex128 if result.dtype.kind == "c" else np.float64
    return bool(np.allclose(result.astype(wide), expected.astype(wide), 0, tolerance, equal_nan=True))
