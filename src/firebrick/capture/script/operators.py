"""Calling a tensor operator with TorchScript's arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

aten = torch.ops.aten

# TorchScript has these as numbers.
DTYPES = {
    **dict(enumerate((torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64))),
    **dict(enumerate((torch.float16, torch.float32, torch.float64), 5)),
    9: torch.complex64,
    10: torch.complex128,
    11: torch.bool,
    15: torch.bfloat16,
}
_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)


def item(tensor: torch.Tensor) -> Any:
    """As `Tensor.item`, which torch cannot trace inside a branch or a loop."""
    torch._check(tensor.numel() == 1, lambda: "only a tensor of one element can become a number")
    return aten._local_scalar_dense.default(tensor)


def prepared(schema: Any, values: Sequence[Any]) -> list[Any]:
    def converted(name: str, kind: str, value: Any) -> Any:
        if value is None:
            return None
        if "ScalarType" in kind or name == "dtype":
            return DTYPES[value]
        if "MemoryFormat" in kind:
            return _FORMATS[value]
        if "Layout" in kind and value == 0:
            return torch.strided
        if "Device" in kind:
            return torch.device("cpu")
        return False if name == "pin_memory" else value

    return [converted(a.name, str(a.real_type), v) for a, v in zip(schema.arguments, values, strict=True)]


def call(schema: Any, values: Sequence[Any]) -> Any:
    named = {a.name: value for a, value in zip(schema.arguments, values)}
    if schema.name in _RESPELLED:
        return _RESPELLED[schema.name](*values[:1], **dict(list(named.items())[1:]))
    if schema.name == "aten::arange" and named["dtype"] is not None:
        # A float bound would make the length a rounded quotient, about which little can be proven.
        named = {k: int(v) if isinstance(v, float) and v.is_integer() else v for k, v in named.items()}
    library, name = schema.name.split("::")
    overload = getattr(getattr(getattr(torch.ops, library), name), schema.overload_name or "default")
    keywords = {a.name: named.pop(a.name) for a in schema.arguments if a.kwarg_only}
    return overload(*named.values(), **keywords)


def _to(x: torch.Tensor, dtype: Any = None, other: Any = None, copy: bool = False, **rest: Any) -> Any:
    dtype = (dtype or x.dtype) if other is None else other.dtype
    memory_format = rest.get("memory_format") or torch.preserve_format
    return x.to(dtype, copy=copy, memory_format=memory_format)


def _tensor(data: Any, dtype: Any = None, **_placement: Any) -> Any:
    """Numbers may be symbolic, and a branch or a loop can hold no constant tensor, so each is filled in."""
    if isinstance(data, torch.Tensor):
        return _to(data, dtype)
    if isinstance(data, list):
        return torch.stack([_tensor(each, dtype) for each in data]) if data else torch.zeros(0, dtype=dtype)
    return torch.full((), data, dtype=dtype)


def _convolution(x: torch.Tensor, **named: Any) -> Any:
    """A trace adds the settings that cuDNN had."""
    return aten.convolution.default(x, *list(named.values())[:8])


_RESPELLED: dict[str, Callable[..., Any]] = {
    "aten::to": _to,
    "aten::tensor": _tensor,
    "aten::as_tensor": _tensor,
    "aten::_convolution": _convolution,
    "aten::meshgrid": lambda tensors, indexing="ij": list(torch.meshgrid(tensors, indexing=indexing)),
    "aten::nonzero_numpy": lambda x: list(torch.atleast_1d(x).nonzero().unbind(1)),  # type: ignore[no-untyped-call]
}
