"""The parts of torch that are replaced while a model is traced, because they would be traced wrongly."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any
from unittest import mock

import sympy
import torch
from torch._library.fake_impl import FakeImplCtx
from torch.fx.experimental import _config as fx_config
from torch.nn import functional
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.functions import CeilToInt, FloorDiv, IntTrueDiv

from firebrick.capture import composites, fused, stand_ins
from firebrick.capture.symbols import Inexpressible, is_from_data, size_of
from firebrick.graph import Size, sizes

_DROPOUTS = (
    *(torch.dropout, torch.alpha_dropout, torch.feature_dropout, torch.feature_alpha_dropout),
    *(functional.dropout, functional.alpha_dropout, functional.feature_alpha_dropout),
    *(functional.dropout1d, functional.dropout2d, functional.dropout3d),
)
_VIEWING = (slice, int, torch.SymInt, type(None), type(...))  # the parts of an index that gives a view


@contextlib.contextmanager
def symbolic_sizes(oblivious: bool) -> Iterator[None]:
    with (
        fx_config.patch(backed_size_oblivious=oblivious),  # type: ignore[attr-defined]
        mock.patch("torch._meta_registrations.pooling_output_shape_pad_lr", _pooled_size),
        # "Same" padding is `max(ceil(n / stride) * stride - n + c, 0)`. Left as it is, each layer triples
        # the expression for the next one's size.
        mock.patch.object(CeilToInt, "eval", partial(_integer_ceiling, CeilToInt.eval)),
        # The older of these, which torchvision's `nms` uses, asserts that there are at least 2 results.
        mock.patch.object(FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size),
    ):
        yield


def _integer_ceiling(original: Callable[[Any], Any], number: Any) -> Any:
    if isinstance(number, IntTrueDiv) and number.args[1].is_positive:
        return FloorDiv(number.args[0] + number.args[1] - 1, number.args[1])
    return original(number)


def proven_max(symbols: Mapping[sympy.Symbol, Size], a: Any, b: Any) -> Any:
    """Our sizes can prove more about floor divisions than torch's ranges do."""
    if isinstance(a, torch.SymInt) and isinstance(b, int):
        with contextlib.suppress(Inexpressible):
            if sizes.holds(sizes.nonnegative(size_of(a.node.expr, symbols) - b)):
                return a
    return torch.sym_max(a, b)


def _pooled_size(
    size: Any, kernel: Any, left: Any, right: Any, stride: Any, dilation: Any, ceil: bool
) -> Any:
    """Torch branches on whether the last window starts in the padding, which splits the range many ways."""
    reach = left + right - dilation * (kernel - 1) - 1
    return (size + (torch.sym_min(reach + stride - 1, left - 1) if ceil else reach)) // stride + 1


def _squeeze(function: Any, input: torch.Tensor, *dims: Any, **named: Any) -> Any:
    """A trace would assume that a dynamic size is not 1. Asking makes that a guard, or a check on data."""
    chosen = tree_leaves((dims, named)) or range(input.ndim)
    for size in (input.shape[d] for d in chosen if input.ndim):
        if is_from_data(size):
            torch._check(size != 1)
        else:
            bool(size == 1)
    return function(input, *dims, **named)


def _masked_select(function: Any, input: torch.Tensor, mask: torch.Tensor) -> Any:
    """Torch bounds the result by the size of the input before broadcasting."""
    return function(*torch.broadcast_tensors(input, mask))  # type: ignore[no-untyped-call]


def _dropout(function: Any, input: torch.Tensor, *args: Any, **named: Any) -> Any:
    """One that is off returns its input, so writes to the result reach it. Some releases trace a copy."""
    given = dict(zip(("p", "train"), args)) | named
    active = given.get("training", given.get("train")) and given["p"] != 0
    return function(input, *args, **named) if active else input


def _numbered(index: Any) -> Any:
    """The index, with each tensor that bounds a slice read as a symbolic number."""
    if isinstance(index, slice):
        parts = index.start, index.stop, index.step
        return slice(*[part.item() if isinstance(part, torch.Tensor) else part for part in parts])
    return tuple([_numbered(each) for each in index]) if isinstance(index, tuple) else index


def _set_item(function: Any, tensor: torch.Tensor, index: Any, value: Any) -> None:
    """Some releases ask whether the shapes are equal, which a slice by data cannot answer."""
    index = _numbered(index)
    parts = index if isinstance(index, tuple) else (index,)
    if (
        isinstance(value, torch.Tensor)
        and not torch.compiler.is_dynamo_compiling()
        and all(type(part) in _VIEWING for part in parts)
        and any(is_from_data(end) for p in parts if isinstance(p, slice) for end in (p.start, p.stop))
    ):
        view = tensor[index]
        view = view[(None,) * (value.ndim - view.ndim)]
        view.copy_(value.expand(view.shape))
    else:
        function(tensor, index, value)


def _by_reference(reference: Callable[..., Any]) -> Callable[..., Any]:
    """For an operator whose own code freezes its sizes. A Python version of it does not."""

    def prepared(function: Any, *args: Any, **named: Any) -> Any:
        found = (list(x.shape) if isinstance(x, torch.Tensor) else x for x in tree_leaves((args, named)))
        dynamic = any(isinstance(size, torch.SymInt) for size in tree_leaves([*found]))
        return (reference if dynamic else function)(*args, **named)

    return prepared


def _assign_data(_setter: Any, tensor: torch.Tensor, data: torch.Tensor) -> None:
    tensor.copy_(data)


def _spellings(name: str) -> list[Any]:
    packet = getattr(torch.ops.aten, name)
    functions = [getattr(owner, name) for owner in (torch, torch.Tensor) if hasattr(owner, name)]
    overloads = [getattr(packet, overload) for overload in packet.overloads() if overload != "out"]
    return [*functions, packet, *overloads]


def _replaced(name: str, replacement: Callable[..., Any]) -> dict[Any, Callable[..., Any]]:
    return dict.fromkeys(_spellings(name), lambda _function, *args, **named: replacement(*args, **named))


# Each is given the function that the model calls, and then its arguments.
PREPARATIONS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([*_spellings("squeeze"), *_spellings("squeeze_")], _squeeze),
    **dict.fromkeys(_spellings("masked_select"), _masked_select),
    **dict.fromkeys(_DROPOUTS, _dropout),
    torch.Tensor.__getitem__: lambda function, tensor, index: function(tensor, _numbered(index)),
    torch.Tensor.__setitem__: _set_item,
    **stand_ins.CALLERS,
    **_replaced("_native_multi_head_attention", fused.multi_head_attention),
    **_replaced("_transformer_encoder_layer_fwd", fused.encoder_layer),
    torch.linspace: _by_reference(torch._refs.linspace),
    torch.logspace: _by_reference(torch._refs.logspace),
    torch.istft: _by_reference(torch._refs.istft),
    **dict.fromkeys([torch.kron, torch.Tensor.kron], _by_reference(composites.kron)),
    **dict.fromkeys(
        [torch.take_along_dim, torch.Tensor.take_along_dim], _by_reference(composites.take_along_dim)
    ),
    torch.gradient: _by_reference(composites.gradient),
    torch._is_all_true: lambda _check, tensor: tensor.all(),  # as torch.distributions validates arguments
    # A trace loses sight of a tensor at `.data`.
    vars(torch._C.TensorBase)["data"].__get__: lambda _getter, tensor: tensor.detach(),
    vars(torch._C.TensorBase)["data"].__set__: _assign_data,
}
