"""Opaque stand-ins, with symbolic sizes, for operators that torch would fix to the example's sizes.

It unrolls a recurrent layer to the length, and takes an adaptive maximum's result size as plain integers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.nn.modules.utils import _ntuple

_LIBRARY = torch.library.Library("firebrick", "FRAGMENT")  # type: ignore[no-untyped-call]

ORIGINALS: dict[Any, Any] = {}  # by the stand-in
CALLERS: dict[Any, Callable[..., Any]] = {}  # by each of the ways to call an original


def _stand_in(original: Any, results: Callable[..., Any], parameters: str) -> Any:
    name = original.overloadpacket.__name__
    _LIBRARY.define(name + parameters)  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"firebrick::{name}", results, lib=_LIBRARY)
    stand_in = getattr(torch.ops.firebrick, name).default
    ORIGINALS[stand_in] = original
    return stand_in


def _recurrent_results(sequence: torch.Tensor, hidden: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    *_, bidirectional, _batch_first = options
    states = hidden if isinstance(hidden, list | tuple) else [hidden]
    output = sequence.new_empty(*sequence.shape[:2], states[0].shape[2] * (2 if bidirectional else 1))
    return output, *(state.new_empty(state.shape) for state in states)


def _recur(stand_in: Any, function: Any, sequence: torch.Tensor, *args: Any) -> Any:
    """A packed sequence, which has two dimensions, is left to torch."""
    return (stand_in if sequence.ndim == 3 else function)(sequence, *args)


for _name in ("gru", "lstm", "rnn_relu", "rnn_tanh"):
    _original = getattr(torch.ops.aten, _name).input
    _layer = _stand_in(
        _original, _recurrent_results, str(_original._schema).removeprefix(f"aten::{_name}.input")
    )
    CALLERS[getattr(torch, _name)] = CALLERS[_original] = partial(_recur, _layer)


def _pooled_results(x: torch.Tensor, size: Sequence[int]) -> tuple[torch.Tensor, ...]:
    shape = *x.shape[: -len(size)], *size
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


def _pool_with_indices(
    stand_in: Any, rank: int, _function: Any, input: torch.Tensor, output_size: Any, **_unused: bool
) -> Any:
    wanted = zip(_ntuple(rank)(output_size), input.shape[-rank:], strict=True)  # type: ignore[no-untyped-call]
    return stand_in(input, [whole if size is None else size for size, whole in wanted])


def _pool(*args: Any, **named: Any) -> Any:
    return _pool_with_indices(*args, **named)[0]


for _rank in (1, 2, 3):
    _name = f"adaptive_max_pool{_rank}d"
    _original = getattr(torch.ops.aten, _name).default
    _layer = _stand_in(_original, _pooled_results, "(Tensor self, SymInt[] output_size) -> (Tensor, Tensor)")
    CALLERS[getattr(functional, _name)] = partial(_pool, _layer, _rank)
    CALLERS[getattr(functional, f"{_name}_with_indices")] = partial(_pool_with_indices, _layer, _rank)
