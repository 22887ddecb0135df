"""A compiled model, and loading one from its file."""

from __future__ import annotations

import dataclasses
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from firebrick.build import build, located
from firebrick.errors import CompileError, DeviceError, FormatError, InputError
from firebrick.graph import Graph, Signature, encoding, file
from firebrick.graph.nodes import Probe
from firebrick.runtime.cores import usable_cores
from firebrick.runtime.executable import Executable
from firebrick.runtime.profile import KernelTime, profile
from firebrick.runtime.state import State
from firebrick.runtime.target import Target


class Model:
    """Call it as you called the module, from any thread. NumPy arrays give arrays, and tensors give tensors.

    `threads` is the most that one call may use. By default that is every core that the process may use.
    """

    # As a slot, `__call__` leads from `model(x)` to native code without running any Python.
    __slots__ = ("__call__", "__weakref__", "_device", "_executable", "_state", "_threads")
    __call__: Callable[..., Any]

    def __init__(
        self, graph: Graph, *, device: str = "cpu", threads: int | None = None, target: Target | None = None
    ) -> None:
        self._device, self._threads = located(device), _check_threads(threads)
        executable = build(graph, target, self._device)
        self._attach(executable, executable.initial_state)

    def _attach(self, executable: Executable, state: Sequence[Any]) -> None:
        self._executable, self._state = executable, State(state)
        self.__call__ = executable.caller(self.threads, self._state).call()

    @property
    def graph(self) -> Graph:
        return self._executable.graph

    @property
    def signature(self) -> Signature:
        return self.graph.signature

    @property
    def device(self) -> str:
        return self._device

    @property
    def threads(self) -> int:
        cores = usable_cores()
        return min(self._threads or cores, cores)

    @property
    def fallbacks(self) -> tuple[str, ...]:
        """The names of the operators that are left to torch."""
        return self._executable.fallbacks

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.brick` file, atomically. State is saved with its starting values."""
        file.save(self.graph, path)

    def to(self, device: str) -> Model:
        """A new model on that device, whose state goes on from this one's."""
        if located(device) == self._device:
            return self.__copy__()
        return _resumed(self.graph, device, self._threads, self._executable.exported(self._state.values))

    def reset(self) -> None:
        """Put the state back to its starting values."""
        self._state.replace(self._executable.initial_state)

    def profile(self, /, *args: Any, **kwargs: Any) -> list[KernelTime]:
        """The time per call of each kernel, over repeated calls. The model's state is left as it is."""
        return profile(self._executable, self.threads, self._state, lambda call: call(*args, **kwargs))

    def with_probe(self, probe: Probe | None) -> Model:
        """The same code, saving this probe with its graph."""
        graph = dataclasses.replace(self.graph, probe=probe)
        return self._sharing(dataclasses.replace(self._executable, graph=graph))

    def _sharing(self, executable: Executable) -> Model:
        model = object.__new__(type(self))
        model._device, model._threads = self._device, self._threads
        model._attach(executable, self._state.values)
        return model

    def __copy__(self) -> Model:
        """Independent state, on shared weights and code."""
        return self._sharing(self._executable)

    def __deepcopy__(self, _memo: object) -> Model:
        return self.__copy__()  # what is shared is never written

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds no machine code: the receiver builds its own, or finds it in its cache."""
        rest = dataclasses.replace(self.graph, variants=(), weights=dict(self.graph.weights))
        variants = [encoding.encode_variant(variant) for variant in self.graph.variants]
        state = self._executable.exported(self._state.values)
        return _unpickle, (rest, variants, self._device, self._threads, state)

    def __repr__(self) -> str:
        names = ", ".join(parameter.name for parameter in self.signature.parameters)
        return f"<firebrick.Model({names}) on {self.device}>"


def load(path: str | os.PathLike[str], *, device: str = "cpu", threads: int | None = None) -> Model:
    """The model in a `.brick` file. On the CPU it needs no torch, unless it has fallbacks."""
    device = located(device)
    graph = file.read(path)
    try:
        return Model(graph, device=device, threads=threads)
    except (CompileError, InputError) as error:
        raise FormatError(
            f"{os.fsdecode(path)!r} holds a graph that this release cannot build: {error}\n"
            "Compile the model again with this release."
        ) from error


def _check_threads(threads: int | None) -> int | None:
    if threads is None:
        return None
    if not hasattr(threads, "__index__") or threads < 1:
        raise DeviceError(f"`threads` is {threads!r}.\nPass a whole number from 1, or None for every core.")
    return operator.index(threads)


def _unpickle(
    rest: Graph, variants: list[Any], device: str, threads: int | None, state: Sequence[NDArray[Any]]
) -> Model:
    graph = dataclasses.replace(rest, variants=tuple(map(encoding.decode_variant, variants)))
    return _resumed(graph, device, threads, state)


def _resumed(graph: Graph, device: str, threads: int | None, state: Sequence[NDArray[Any]]) -> Model:
    model = Model(graph, device=device, threads=threads)
    model._state.replace(model._executable.held(state))
    return model
