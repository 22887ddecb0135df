"""Opaque stand-ins for the recurrent layers, which torch would unroll to the example's length."""

from __future__ import annotations

from typing import Any

import torch

_LIBRARY = torch.library.Library("firebrick", "FRAGMENT")  # type: ignore[no-untyped-call]

STAND_INS: dict[Any, Any] = {}  # by each of the ways to call the layer
ORIGINALS: dict[Any, Any] = {}


def _results(sequence: torch.Tensor, hidden: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    *_, bidirectional, _batch_first = options
    states = hidden if isinstance(hidden, list | tuple) else [hidden]
    output = sequence.new_empty(*sequence.shape[:2], states[0].shape[2] * (2 if bidirectional else 1))
    return output, *(state.new_empty(state.shape) for state in states)


for _name in ("gru", "lstm", "rnn_relu", "rnn_tanh"):
    _original = getattr(torch.ops.aten, _name).input
    _LIBRARY.define(_name + str(_original._schema).removeprefix(f"aten::{_name}.input"))  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"firebrick::{_name}", _results, lib=_LIBRARY)
    _stand_in = getattr(torch.ops.firebrick, _name).default
    STAND_INS[getattr(torch, _name)] = STAND_INS[_original] = _stand_in
    ORIGINALS[_stand_in] = _original


def whole(function: Any, sequence: torch.Tensor, *args: Any) -> Any:
    """Call the stand-in. A packed sequence, which has two dimensions, is left to torch."""
    return (STAND_INS[function] if sequence.ndim == 3 else function)(sequence, *args)
