"""The model that is being compiled, with its examples, and how to run it eagerly without disturbing it."""

from __future__ import annotations

import contextlib
import os
import random
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from firebrick.capture import trees
from firebrick.capture.assertions import Site
from firebrick.capture.calls import Call, Calls, Inputs, gather
from firebrick.capture.replica import holdings, replicate
from firebrick.capture.tensors import private
from firebrick.errors import CompileError

# torch.export patches global state while it runs, and the random state is global too.
_LOCK: Any = threading.RLock()
os.register_at_fork(after_in_child=_LOCK._at_fork_reinit)


@dataclass(frozen=True)
class Subject:
    """`model` and `weights` are the user's own: they are only ever read and copied."""

    model: Callable[..., Any]
    calls: Calls
    weights: Mapping[str, torch.Tensor]  # tied tensors appear once, under their first path
    names: Mapping[str, str]  # the weight at each path
    assertions: Mapping[Site, bool] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)  # flags and sizes: weights that Python may read

    def replica(self, values: Mapping[str, Any]) -> Callable[..., Any]:
        """A copy of the model that holds these values, by weight name or path, in place of its own."""
        made: Callable[..., Any] = replicate(
            self.model, lambda path, leaf: values.get(self.names.get(path, path), leaf)
        )
        return made


def found_in(model: Callable[..., Any], calls: Sequence[Call]) -> Subject:
    tensors = {path: leaf for path, leaf in holdings(model).items() if isinstance(leaf, torch.Tensor)}
    first: dict[Hashable, str] = {}
    for path, tensor in tensors.items():
        if torch.nn.parameter.is_lazy(tensor):
            raise CompileError(f"`{path}` is not initialised yet. Call the module once, then compile it.")
    names = {path: first.setdefault(_identity(tensor), path) for path, tensor in tensors.items()}
    return Subject(model, gather(model, calls), {name: tensors[name] for name in first.values()}, names)


def _identity(tensor: torch.Tensor) -> Hashable:
    if tensor.layout != torch.strided or not tensor.data_ptr():
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Run a model as inference does, whatever modes the caller is in, and put back the random state."""
    with _LOCK, torch.random.fork_rng(devices=[]), contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            # Under any mode such as this, torch's transformer layers skip their fused path, as in a trace.
            with torch.device("cpu"):
                yield


def is_capturing() -> bool:
    """Whether this thread is inside `undisturbed`."""
    return bool(_LOCK._is_owned())


class Eager:
    """A private copy of the model in eager PyTorch. Its state carries over from one call to the next."""

    def __init__(self, subject: Subject, values: Mapping[str, Any] | None = None) -> None:
        self.subject = subject
        held = {**subject.weights, **(values or {})}
        self.model = subject.replica(
            held | {n: _like(w, private(held[n])) for n, w in subject.weights.items()}
        )

    def weights(self) -> dict[str, torch.Tensor]:
        held = holdings(self.model)
        return {n: held[n] if torch.is_tensor(held.get(n)) else w for n, w in self.subject.weights.items()}

    def __call__(self, inputs: Inputs) -> list[Any]:
        """The flat results, then the inputs as the call leaves them."""
        copies = [private(x) for x in inputs]
        leaves: list[tuple[str, Any]] = []
        trees.flatten(self.subject.calls.apply(self.model, copies), "result", leaves, numbers=True)
        return [private(x) if isinstance(x, torch.Tensor) else x for _, x in leaves] + copies


def _like(original: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    return torch.nn.Parameter(tensor, False) if isinstance(original, torch.nn.Parameter) else tensor
