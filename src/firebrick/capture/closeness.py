"""How far apart two results are, and how far apart rounding alone may put them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

# The error that is always allowed, as a share of a result's largest value.
_ROUNDING = {
    torch.float16: 4e-3,
    torch.bfloat16: 3e-2,
    torch.float32: 1e-4,
    torch.complex64: 1e-4,
    torch.float64: 1e-10,
    torch.complex128: 1e-10,
}


def as_tensor(value: Any) -> torch.Tensor:
    return torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()).double() if tensor.is_complex() else tensor.double()


def distance(one: Any, other: Any) -> float:
    """The largest difference. It is infinite if types, shapes, NaNs or infinities differ."""
    a, b = as_tensor(one), as_tensor(other)
    if a.dtype != b.dtype or a.shape != b.shape:
        return math.inf
    if torch.equal(a, b):
        return 0.0
    x, y = _widened(a), _widened(b)
    gaps = torch.where((x == y) | (x.isnan() & y.isnan()), 0.0, (x - y).abs().nan_to_num(math.inf, math.inf))
    return max(gaps.max().item(), 0.0 if is_inexact(a) else 1.0)


def rounding(value: Any, *, half: bool = False) -> float:
    """The error to allow in a result without asking how sensitive it is. Integers are exact."""
    tensor = as_tensor(value)
    if not is_inexact(tensor) or not tensor.numel():
        return 0.0
    largest = _widened(tensor).abs().nan_to_num(0.0, 0.0).max().item()
    share = max(_ROUNDING[tensor.dtype], _ROUNDING[torch.bfloat16] if half else 0.0)
    return share * largest + torch.finfo(tensor.dtype).tiny


def agree(ones: Sequence[Any], others: Sequence[Any], allowed: Sequence[float] | None = None) -> bool:
    limits = map(rounding, others) if allowed is None else allowed
    return len(ones) == len(others) and all(distance(a, b) <= e for a, b, e in zip(ones, others, limits))
