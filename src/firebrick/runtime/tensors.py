"""Tensors on the Python path. Torch is never imported here: a caller who passes a tensor has done that."""

from __future__ import annotations

import operator
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firebrick.errors import InputError
from firebrick.graph import DType
from firebrick.runtime.process import admit_tensors

device_of = operator.attrgetter("device")


def travels_freely(tensor: Any) -> bool:
    """Whether a GPU's model takes it from the CPU: torch allows that of a lone number."""
    return not tensor.ndim or not tensor.numel()


def is_tensor(value: Any) -> bool:
    # Another thread may be half way through importing torch.
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def to_array(tensor: Any, name: str) -> NDArray[Any]:
    """The tensor's values, in its own memory where NumPy can describe that."""
    torch = sys.modules["torch"]
    admit_tensors(torch)
    if (device := device_of(tensor)).type != "cpu":
        raise InputError(f"`{name}` is on {device}, but the model runs on the CPU.\nPass `{name}.cpu()`.")
    # By DLPack, since `Tensor.numpy` would leave the caller's tensor unable to be resized.
    try:
        plain = tensor.detach().resolve_conj().resolve_neg()
        if plain.numel() and not plain.data_ptr():
            raise TypeError("it has no memory of its own.")
        if plain.dtype is torch.bfloat16:
            return np.from_dlpack(plain.view(torch.int16)).view(DType.bfloat16.numpy)
        return np.from_dlpack(plain)
    except (BufferError, TypeError, RuntimeError) as error:
        raise InputError(
            f"`{name}` cannot be read as an array: {error}\nPass a plain, dense tensor."
        ) from None


def from_array(array: NDArray[Any]) -> Any:
    torch = sys.modules["torch"]
    if array.dtype.kind == "V":  # bfloat16, which is foreign to NumPy
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
