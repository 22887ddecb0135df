"""What is replaced while a model is traced, so that sizes stay symbolic where they would be frozen."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental import _config as fx_config
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

_aten = torch.ops.aten
SQUEEZES = {torch.squeeze, torch.Tensor.squeeze, torch.Tensor.squeeze_}
SQUEEZES |= {_aten.squeeze.default, _aten.squeeze.dim, _aten.squeeze.dims}


@contextlib.contextmanager
def symbolic_sizes(oblivious: bool) -> Iterator[None]:
    with (
        fx_config.patch(backed_size_oblivious=oblivious),  # type: ignore[attr-defined]
        mock.patch("torch._meta_registrations.pooling_output_shape_pad_lr", _pooled_size),
    ):
        yield


def _pooled_size(
    size: Any, kernel: Any, left: Any, right: Any, stride: Any, dilation: Any, ceil: bool
) -> Any:
    """Torch branches on whether the last window starts in the padding, which splits the range many ways."""
    reach = left + right - dilation * (kernel - 1) - 1
    return (size + (torch.sym_min(reach + stride - 1, left - 1) if ceil else reach)) // stride + 1


def symbolic_len() -> contextlib.AbstractContextManager[Any]:
    """The built-in `len` has to return an `int`. For everything but a traced tensor, this is the same."""
    length, fake = builtins.len, torch._subclasses.FakeTensor

    def len_(value: Any, /) -> Any:
        return value.shape[0] if type(value) is fake and value.ndim else length(value)

    return mock.patch.object(builtins, "len", len_)


def settle_squeeze(input: torch.Tensor, *dims: Any, dim: Any = None) -> None:
    """A trace would assume that a dynamic size is not 1. Asking makes that a guard, or a check on data."""
    chosen = torch.utils._pytree.tree_leaves(dims if dim is None else dim) or range(input.ndim)
    for size in (input.shape[d] for d in chosen if input.ndim):
        if free_unbacked_symbols(size):
            torch._check(size != 1)
        else:
            bool(size == 1)
