"""Torch's tensors and element types as NumPy's and the graph's, and back."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from firebrick.errors import CompileError
from firebrick.graph import DType


def dtype_of(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name not in DType.__members__:
        raise CompileError(f"{dtype} is not supported. Use one of: {', '.join(DType.__members__)}.")
    return DType[name]


def torch_dtype(dtype: DType) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


def private(tensor: torch.Tensor) -> torch.Tensor:
    """A contiguous copy on the CPU that shares nothing with the original."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        raise CompileError("Sparse, nested, quantized and meta tensors are not supported. Use dense tensors.")
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    """A private copy. It goes by way of bytes, as torch cannot give NumPy every type."""
    raw = private(tensor).reshape(-1).view(torch.uint8).numpy()
    return raw.view(dtype_of(tensor.dtype).numpy).reshape(tuple(tensor.shape))


def to_tensor(array: NDArray[Any]) -> torch.Tensor:
    """A private copy."""
    if array.dtype.name not in DType.__members__:
        raise CompileError(f"An array of {array.dtype} is not supported. Use an array of numbers.")
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device="cpu")
    raw = tensor.reshape(-1).view(torch.uint8).numpy()
    np.copyto(raw.view(DType[array.dtype.name].numpy).reshape(array.shape), array)
    return tensor


def resized(tensor: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """The tensor, repeated or cut along each dimension."""
    if not tensor.numel():
        return tensor.new_zeros(shape)
    for dim, size in enumerate(shape):
        if size != tensor.shape[dim]:
            tensor = torch.cat([tensor] * (size // max(tensor.shape[dim], 1) + 1), dim).narrow(dim, 0, size)
    return tensor.contiguous()


def overlap(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether the ranges of addresses that two tensors span meet."""

    def end(x: torch.Tensor) -> int:
        return x.data_ptr() + x.element_size() * sum((n - 1) * step for n, step in zip(x.shape, x.stride()))

    return (
        bool(one.numel() and other.numel()) and one.data_ptr() <= end(other) and other.data_ptr() <= end(one)
    )
