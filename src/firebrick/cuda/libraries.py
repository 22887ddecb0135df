"""The large products, which torch's libraries take on. Each returns a new tensor in row-major order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

_checking = ContextVar("checking", default=False)


@contextmanager
def in_full_precision() -> Iterator[None]:
    """Calls in here do without TF32, so that they can be compared with results from a CPU."""
    token = _checking.set(True)
    try:
        yield
    finally:
        _checking.reset(token)


def _torch_allows_tf32() -> bool:
    """Only a user turns this setting on. That of cuDNN starts on, and so says nothing of their wishes."""
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def uses_tf32() -> bool:
    return _torch_allows_tf32() and not _checking.get()


def call(function: str, operands: Sequence[Tensor], options: Mapping[str, Any]) -> Tensor:
    with torch._C._DisableAutocast():
        # The setting belongs to the whole process, so it is not ours to change, even for a moment.
        if operands[0].dtype is torch.float32 and _checking.get() and _torch_allows_tf32():
            return FUNCTIONS[function](*(x.double() for x in operands), **options).float().contiguous()
        return FUNCTIONS[function](*operands, **options).contiguous()


def _convolution(
    image: Tensor,
    filters: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    order: Sequence[int],
) -> Tensor:
    """By the one entry that takes cuDNN's settings as arguments. Timing algorithms would break a capture."""
    cudnn: Any = torch.backends.cudnn
    result = torch._convolution(
        image,
        filters,
        None,
        stride,
        padding,
        dilation,
        transposed=False,
        output_padding=[0] * len(stride),
        groups=groups,
        benchmark=False,
        deterministic=cudnn.deterministic,
        cudnn_enabled=cudnn.enabled,
        allow_tf32=uses_tf32() and cudnn.conv.fp32_precision == "tf32",
    )
    return result.permute(*order)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, *, causal: bool
) -> Tensor:
    return torch.nn.functional.scaled_dot_product_attention(
        query, key, value, bias, is_causal=causal, scale=1.0
    )


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "matmul": torch.matmul,
    "convolution": _convolution,
    "attention": _attention,
}
