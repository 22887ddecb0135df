"""CUDA graphs of a function at one set of sizes. They are captured at load, and never during a call.

The driver does the capturing. Torch's own graphs would take over its random generator meanwhile, and so
break other threads' work.
"""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_void_p
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from firebrick.cuda import driver, framework, libraries
from firebrick.cuda.card import LOADING, Card, Event, release
from firebrick.cuda.driver import fetched
from firebrick.errors import DeviceError

if TYPE_CHECKING:
    from firebrick.cuda.function import CardFunction

# A slot is held only while its work is being put on a stream, so few are ever needed at once.
SLOTS = 2


class Lane:
    """A stream for capturing, which one slot owns at a time. It lasts as long as the process.

    Torch keeps a cuBLAS workspace for each stream for ever, and a graph holds that address. So graphs that
    may run at once cannot share a stream, and the workspace must lie where nothing else will be put.
    """

    def __init__(self, card: Card) -> None:
        self.stream = fetched(card.api.cuStreamCreate, driver.CU_STREAM_NON_BLOCKING)
        self.finished = Event(card)  # the last use of the slot that owns it, or owned it
        self.pool = framework.new_pool()


class Slot:
    """A graph, with the only memory that it writes."""

    def __init__(self, function: CardFunction) -> None:
        card, manifest = function.card, function.manifest
        lane: Lane = card.spare_lanes.pop() if card.spare_lanes else Lane(card)
        self.lane = lane
        weakref.finalize(self, card.spare_lanes.append, lane)
        lane.finished.precede(lane.stream)
        with card, framework.on_stream(lane.stream, card.index):
            arguments = [
                typical if name is None else card.empty(typical, getattr(torch, name))
                for name, typical in zip(manifest.parameters, manifest.replayed or ())
            ]
            self.symbols, scratch_bytes, shapes = function.measure(*arguments)
            self.inputs = [value for value in arguments if isinstance(value, Tensor)]
            self.outputs = (*function.new_results(shapes), function.new_failure())
            call = (
                lane.stream,
                self.symbols,
                scratch_bytes,
                self.outputs[-1],
                (*self.inputs, *self.outputs[:-1]),
            )
            for tensor in filter(Tensor.numel, self.inputs):
                card.api.cuMemsetD8Async(tensor.data_ptr(), 0, tensor.nbytes, lane.stream)
            if manifest.library_results:
                with framework.allocating_in(lane.pool, card.index):
                    square = card.empty((16, 16), torch.float32).zero_()
                    libraries.call("matmul", (square, square), {})
            pool = framework.new_pool()
            with framework.allocating_in(pool, card.index):
                weakref.finalize(self, framework.release, pool, card.index).atexit = False
                function.enqueue(*call)  # libraries make their handles and plans, which a capture forbids
                card.wait()
                self.graph = _captured(card, lane.stream, lambda: function.enqueue(*call))
        weakref.finalize(self, release, card, card.api.cuGraphExecDestroy, self.graph).atexit = False


def _captured(card: Card, stream: int, enqueue: Callable[[], None]) -> int:
    graph = c_void_p()
    card.api.cuStreamBeginCapture_v2(stream, driver.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
    try:
        try:
            enqueue()
        finally:
            card.api.cuStreamEndCapture(stream, byref(graph))
        return fetched(card.api.cuGraphInstantiateWithFlags, graph, 0)
    finally:
        if graph:
            card.api.cuGraphDestroy(graph)


class Replays:
    def __init__(self, function: CardFunction) -> None:
        self._card, self._free = function.card, list[Slot]()
        # A graph keeps the libraries' precision as it was.
        self._tf32 = libraries.uses_tf32() if function.manifest.library_results else None
        with LOADING, self._card, self._card.beside_captures():
            try:
                while len(self._free) < SLOTS:
                    self._free.append(Slot(function))
            except (DeviceError, RuntimeError) as error:  # as when another thread waits for the whole card
                message = f"A CUDA graph could not be captured, so calls may be slower: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
        self._symbols = self._free[0].symbols if self._free else None
        self.tensors = [tensor for slot in self._free for tensor in (*slot.inputs, *slot.outputs)]

    def run(
        self, symbols: Sequence[int], inputs: Sequence[Tensor], outputs: Sequence[Tensor], stream: int
    ) -> bool:
        """Put the call on the stream, if it fits and a slot is free. The last output is the failure's."""
        api = self._card.api
        if symbols != self._symbols or self._tf32 not in (None, libraries.uses_tf32()):
            return False
        if self._card.is_capturing(stream):  # the caller's own graph must not depend on a slot
            return False
        try:
            slot = self._free.pop()
        except IndexError:
            return False

        def copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
            for target, source in zip(targets, sources):
                if size := source.nbytes:
                    api.cuMemcpyDtoDAsync_v2(target.data_ptr(), source.data_ptr(), size, stream)

        try:
            slot.lane.finished.precede(stream)
            copy(slot.inputs, inputs)
            api.cuGraphLaunch(slot.graph, stream)
            copy(outputs, slot.outputs)
        finally:
            slot.lane.finished.record(stream)
            self._free.append(slot)
        return True
