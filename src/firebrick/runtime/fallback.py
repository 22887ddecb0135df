"""Runs one operator in torch, which is imported only now, and checks what it returns."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firebrick.errors import DeviceError, FormatError, InputError
from firebrick.graph import DType, script


def run_fallback(
    step: script.Fallback, slots: Mapping[int, Any], fetch: Callable[[Any], NDArray[Any]]
) -> list[NDArray[Any]]:
    """New contiguous arrays, each of the type and the shape that the kernels after it were built for.

    It always runs on the CPU, where every operator exists, and where a bad index is an error and not a trap.
    """
    overload = _overload(step.op, step.origin)
    import torch

    def passed(argument: Any) -> Any:
        if isinstance(argument, tuple):
            return [passed(item) for item in argument]
        if isinstance(argument, DType):
            return getattr(torch, argument.name)
        if not isinstance(argument, script.Held):
            return argument
        return slots[argument.slot].item() if argument.scalar else _as_tensor(fetch(slots[argument.slot]))

    try:
        # The caller's autocast and default device are not the model's.
        with torch.no_grad(), torch._C._DisableAutocast(), torch._C.DisableTorchFunction():
            returned = _flat(overload(**{name: passed(argument) for name, argument in step.arguments}))
            arrays = [_as_array(torch.as_tensor(value)) for value in returned]
    except Exception as error:
        raise InputError(f"{step.origin} failed in PyTorch: {error}") from error
    found = [(array.dtype.name, array.shape) for array in arrays]
    expected = [(result.dtype.name, tuple(passed(result.shape))) for result in step.results]
    if len(found) != len(expected) or not all(map(_matches, found, expected)):
        raise InputError(f"{step.origin} returned {found} in PyTorch, but was compiled to return {expected}.")
    return arrays


@functools.cache
def _overload(op: str, origin: str) -> Any:
    library, name, overload = op.split(".")
    try:
        import torch

        if library == "torchvision":
            import torchvision  # type: ignore[import-untyped]  # noqa: F401  (it registers its operators)
    except ImportError as error:
        raise DeviceError(
            f"{origin} is left to PyTorch, but {error.name} is not installed. "
            "Install it, or compile the model again without that operator."
        ) from error
    found = getattr(getattr(getattr(torch.ops, library), name, None), overload, None)
    if not isinstance(found, torch._ops.OpOverload):
        raise DeviceError(f"{origin} is left to PyTorch, but torch {torch.__version__} has no such operator.")
    if not script.may_fall_back(op) or not _is_pure(found):
        raise FormatError(f"{origin} has side effects, so a model may not leave it to PyTorch.")
    return found


def _is_pure(overload: Any) -> bool:
    """Whether it is a tensor operator that writes to nothing. TorchScript's built-ins are `aten` too."""
    import torch

    schema = overload._schema
    returns_tensors = any("Tensor" in str(result.type) for result in schema.returns)
    return returns_tensors and not schema.is_mutable and torch._C._dispatch_has_kernel(overload.name())


def _matches(found: tuple[str, tuple[int, ...]], expected: tuple[str, tuple[int | None, ...]]) -> bool:
    sizes_agree = all(size in (None, actual) for actual, size in zip(found[1], expected[1]))
    return found[0] == expected[0] and len(found[1]) == len(expected[1]) and sizes_agree


def _flat(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in _flat(item)]
    return [] if value is None else [value]


def _as_tensor(array: NDArray[Any]) -> Any:
    """A copy, so that no operator can write to a weight or to the caller's input."""
    import torch

    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def _as_array(tensor: Any) -> NDArray[Any]:
    import torch

    dense = tensor.resolve_conj().resolve_neg().contiguous()
    if dense.dtype is torch.bfloat16:
        return np.asarray(dense.view(torch.int16).numpy().view(DType.bfloat16.numpy))
    return np.asarray(dense.numpy())
