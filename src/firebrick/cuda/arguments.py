"""Turns whatever a caller passes into a dense tensor on the model's card, or says why not."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firebrick.cuda.card import Card
from firebrick.errors import InputError
from firebrick.graph import DType
from firebrick.graph.signature import InputSpec
from firebrick.runtime import arguments, tensors


def located(value: Any, spec: InputSpec, card: Card) -> Any:
    """A tensor on the card, or an array. As in torch, a lone number may be on the CPU."""
    if not isinstance(value, Tensor):
        return arguments.as_array(value, spec)
    device = tensors.device_of(value)
    if device.type == "cpu" and tensors.travels_freely(value):
        return arguments.as_array(value, spec)
    if device != card.device:
        raise InputError(
            f"`{spec.name}` is on {device}, but the model runs on {card.device}.\n"
            f'Pass `{spec.name}.to("{card.device}")`.'
        )
    known = str(value.dtype).removeprefix("torch.") in DType.__members__
    if (
        value.layout is not torch.strided
        or value.is_nested
        or not known
        or (value.numel() and not value.data_ptr())
    ):
        raise InputError(
            f"`{spec.name}` cannot be read as an array.\nPass a plain, dense tensor of {spec.dtype}."
        )
    return value


def normalise(given: Any, spec: InputSpec, card: Card) -> Tensor:
    """Another type is converted on the host, by the CPU's rules."""
    if isinstance(given, Tensor):
        if given.dtype is getattr(torch, spec.dtype.name):
            return card.dense(given.detach())
        given = card.get(given)
    return card.put(arguments.normalise(given, spec, spec.dtype.numpy))


def check_writable(position: int, given: Sequence[Any], value: Any, specs: Sequence[InputSpec]) -> None:
    target, spec = given[position], specs[position]
    if not isinstance(target, Tensor):
        arrays = [np.empty(0) if isinstance(each, Tensor) else each for each in given]
        return arguments.check_writable(position, arrays, value, specs)
    if target.dtype is not getattr(torch, spec.dtype.name):
        raise arguments.unwritable(spec, f"it has type {str(target.dtype).removeprefix('torch.')}")
    if target.numel() and any(size > 1 and not step for size, step in zip(target.shape, target.stride())):
        raise arguments.unwritable(spec, "it is broadcast")
    for n, other in enumerate(given):
        if n != position and isinstance(other, Tensor) and _share_memory(target, other):
            raise arguments.unwritable(spec, f"it shares memory with `{specs[n].name}`")


def _share_memory(one: Tensor, other: Tensor) -> bool:
    """NumPy decides it from addresses and strides alone, and never follows these pointers."""

    def outline(x: Tensor) -> Any:
        size = x.element_size()
        strides = tuple(step * size for step in x.stride())
        interface = {"shape": tuple(x.shape), "typestr": f"|V{size}", "strides": strides, "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=interface | {"data": (x.data_ptr(), True)}))

    return bool(one.numel() and other.numel() and np.shares_memory(outline(one), outline(other)))


def write_back(value: Any, given: Any, new: Tensor, card: Card) -> None:
    if isinstance(given, Tensor):
        given.detach().copy_(new)
    else:
        arguments.write_back(value, card.get(new))
