"""A model that lives on a GPU is traced and checked on the CPU, on copies, like any other."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from firebrick.capture import trees
from firebrick.capture.calls import Call
from firebrick.capture.replica import holdings
from firebrick.runtime import tensors


def home_of(values: Iterable[Any]) -> str:
    """The first GPU that one of these tensors is on, or else the CPU."""
    devices = (tensors.device_of(value) for value in values if isinstance(value, torch.Tensor))
    return next((str(device) for device in devices if device.type == "cuda"), "cpu")


def home_of_model(model: Callable[..., Any], calls: Sequence[Call]) -> str:
    leaves: list[Any] = []
    trees.map_leaves([(call.args, call.kwargs) for call in calls], leaves.append)
    return home_of([*leaves, *holdings(model).values()])


def hosted(*devices: str) -> AbstractContextManager[object]:
    """In here, if one of the devices is a GPU, whatever code sends to a GPU stays on the CPU."""
    return nullcontext() if set(devices) == {"cpu"} else _Hosting()


class _Hosting(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.Tensor.cuda, torch.Tensor.pin_memory):
            return args[0]
        if "device" in kwargs:
            kwargs = {**kwargs, "device": _moved(kwargs["device"])}
        if func is torch.Tensor.to and len(args) > 1:
            args = (args[0], _moved(args[1]), *args[2:])
        if isinstance(func, torch._ops.OpOverload):  # as an exported program calls them
            args = [_moved(arg) if isinstance(arg, torch.device) else arg for arg in args]
        return func(*args, **kwargs)


def _moved(device: Any) -> Any:
    on_card = type(device) is int or (
        isinstance(device, str | torch.device) and str(device).startswith("cuda")
    )
    return torch.device("cpu") if on_card else device
