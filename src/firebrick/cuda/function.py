"""A compiled `tensor.Function` on a card: loaded, with its constants prepared, and ready to be called."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from firebrick.cuda import framework, libraries
from firebrick.cuda.card import Card
from firebrick.cuda.driver import fetched
from firebrick.cuda.graphs import Replays
from firebrick.cuda.manifest import Base, Manifest
from firebrick.graph import reals
from firebrick.runtime import process
from firebrick.runtime.function import raise_failure

FAILURE_BYTES = 24
# A base's number, an offset in bytes, a shape, and strides.
View = tuple[int, int, Sequence[int], Sequence[int]]


class CardFunction:
    """Takes dense tensors and integers. Returns new tensors, or None if they miss a shape or a guard."""

    def __init__(self, card: Card, module: int, manifest: Manifest, weight: Callable[[str], Tensor]) -> None:
        self.card, self.manifest = card, manifest
        code: dict[str, Any] = {"floor": reals.floor, "real": reals.real}
        exec(compile(manifest.source, "<firebrick launches>", "exec"), code)
        self.measure, self._run = code.pop("measure"), code.pop("run")
        with card, card.beside_captures():
            self._steps = [self._loaded(module, *step) for step in manifest.steps]
        self._allocators = [
            framework.allocator(getattr(torch, name), card.index) for name in manifest.results
        ]
        self._has_integers = None in manifest.parameters
        self._nothing, self._constants = card.empty((0,)), card.empty((manifest.constant_bytes,))

        weights = list(map(weight, manifest.weights))
        self._prepare(code.pop("prepare"), weights)
        kept = [tensor if used else self._nothing for tensor, used in zip(weights, manifest.weights_in_run)]
        self._held = kept + [self._nothing] * manifest.library_results
        self._held_at = [tensor.data_ptr() for tensor in self._held]
        self._streams: set[int] = set()
        self._replays: Replays | None = None

    def capture(self) -> None:
        if self.manifest.replayed is not None:
            self._replays = Replays(self)

    def entry(self, _threads: int, *, clocks: NDArray[np.int64] | None = None) -> Callable[..., Any]:
        """With `clocks`, it waits for each step, and adds its ticks there."""
        return self.__call__ if clocks is None else lambda *arguments: self(*arguments, clocks=clocks)

    def __call__(self, *arguments: Any, clocks: NDArray[np.int64] | None = None) -> tuple[Tensor, ...] | None:
        measured = self.measure(*arguments)
        if measured is None:
            return None
        if type(measured) is int:
            raise_failure(self.manifest, struct.pack("3q", measured, 0, 0))
        symbols, scratch_bytes, shapes = measured
        card = self.card
        given = [value for value in arguments if type(value) is not int] if self._has_integers else arguments
        results = self.new_results(shapes)
        failure = self.new_failure()
        with card:
            stream = framework.current_stream(card.index)
            if stream not in self._streams:
                self._keep_for(stream)
            replays = self._replays if clocks is None else None
            if not (replays and replays.run(symbols, given, (*results, failure), stream)):
                self.enqueue(stream, symbols, scratch_bytes, failure, (*given, *results), clocks)
        if self.manifest.may_fail:
            self._check(failure)
        return results

    def new_results(self, shapes: Sequence[Sequence[int]]) -> tuple[Tensor, ...]:
        return tuple([allocate(shape) for allocate, shape in zip(self._allocators, shapes)])

    def new_failure(self) -> Tensor:
        return self.card.empty((FAILURE_BYTES,)) if self.manifest.may_fail else self._nothing

    def enqueue(
        self,
        stream: int,
        symbols: Sequence[int],
        scratch_bytes: int,
        failure: Tensor,
        values: Sequence[Tensor],
        clocks: NDArray[np.int64] | None = None,
    ) -> None:
        """Put one call's work on the current stream. `values` are its arguments and its results."""
        scratch = self.card.empty((scratch_bytes,)) if scratch_bytes else self._nothing
        own = [self._constants, scratch, failure, *values]
        at = [tensor.data_ptr() for tensor in own] + self._held_at
        if self.manifest.may_fail:
            self.card.api.cuMemsetD8Async(at[Base.FAILURE], 0, FAILURE_BYTES, stream)
        launch = self._launcher(stream)
        library = self._librarian(own + self._held, at) if self.manifest.library_results else launch
        if clocks is not None:
            launch, library = self._timed(launch, clocks), self._timed(library, clocks)
        self._run(launch, library, at, *symbols)

    def _loaded(self, module: int, name: str, second: Any, third: Any) -> tuple[Any, ...]:
        if name in libraries.FUNCTIONS:
            return name, getattr(torch, second), third
        kernel = fetched(self.card.api.cuModuleGetFunction, module, name.encode())
        return kernel, second, struct.Struct(f"{third}q").pack

    def _launcher(self, stream: int) -> Callable[..., None]:
        steps, launch_kernel = self._steps, self.card.api.cuLaunchKernel

        def launch(step: int, blocks: int, *words: int) -> None:
            kernel, width, pack = steps[step]
            launch_kernel(kernel, blocks, 1, 1, width, 1, 1, 0, stream, byref(c_char_p(pack(*words))), None)

        return launch

    def _librarian(self, tensors: list[Tensor], at: list[int]) -> Callable[..., None]:
        def library(step: int, base: int, count: int, *views: View) -> None:
            function, dtype, options = self._steps[step]
            if any(0 in shape for _, _, shape, _ in views):
                result = self.card.empty((count,), dtype).zero_()
            else:
                operands = [_viewed(tensors[view[0]], dtype, *view[1:]) for view in views]
                result = libraries.call(function, operands, options)
            tensors[base], at[base] = result, result.data_ptr()

        return library

    def _timed(self, take: Callable[..., None], clocks: NDArray[np.int64]) -> Callable[..., None]:
        def timed(step: int, *arguments: Any) -> None:
            self.card.wait()
            start = process.ticks()
            take(step, *arguments)
            self.card.wait()
            clocks[step] += process.ticks() - start

        return timed

    def _prepare(self, prepare: Callable[..., None], weights: list[Tensor]) -> None:
        card, manifest = self.card, self.manifest
        scratch, failure = (
            card.empty((manifest.prepare_scratch_bytes,)),
            card.put(np.zeros(FAILURE_BYTES, np.uint8)),
        )
        unused = [self._nothing] * (sum(map(bool, manifest.parameters)) + len(manifest.results))
        at = [tensor.data_ptr() for tensor in (self._constants, scratch, failure, *unused, *weights)]
        with card:
            prepare(self._launcher(framework.current_stream(card.index)), None, at)
        self._check(failure)  # which waits, so that any stream may now read the constants

    def _keep_for(self, stream: int) -> None:
        """The model may be dropped while this stream still reads its memory."""
        for tensor in (self._constants, *self._held, *(self._replays.tensors if self._replays else ())):
            framework.keep_for_current_stream(tensor)
        self._streams.add(stream)

    def _check(self, failure: Tensor) -> None:
        words = self.card.get(failure)
        if words.any():
            raise_failure(self.manifest, words.tobytes())


def _viewed(
    base: Tensor, dtype: torch.dtype, offset: int, shape: Sequence[int], strides: Sequence[int]
) -> Tensor:
    typed = base.detach() if base.dtype is dtype else base.view(dtype)
    return typed.as_strided(shape, strides, int(typed.storage_offset()) + offset // dtype.itemsize)
