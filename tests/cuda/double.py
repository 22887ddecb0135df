"""The simulated GPU: a stand-in for `torch.cuda`, over that for the driver. Everything above them is real.

A card's tensors are CPU tensors in memory that only this knows to be the card's.
"""

import contextlib
import functools
import threading

import pytest
import torch

from firebrick.cuda import card, driver, framework, libraries
from firebrick.lang import codegen
from firebrick.runtime import tensors
from tests.cuda.libcuda import CAPABILITIES, SOURCES, THREAD_LOCAL, Libcuda
from tests.cuda.memory import Stream


class Double(Libcuda):
    def __init__(self):
        super().__init__()
        self.workspaces = {}

    def new_stream(self, index=0, blocking=False):
        with self.lock:
            return self._new("stream", index, stream=Stream(index, len(self.handles), blocking))

    def current_stream(self, index):
        return self.own.streams.get(index, 0)

    def _current(self, index):
        handle = self.current_stream(index)
        return self.handles[handle].stream if handle else self.default_streams[index]

    @contextlib.contextmanager
    def on_stream(self, stream, index=0):
        before, self.own.streams[index] = self.current_stream(index), stream
        try:
            yield
        finally:
            self.own.streams[index] = before

    def allocator(self, dtype, index):
        def allocate(shape):
            with self.lock:
                stream = self._current(index)
                if stream.capture and stream.capture.mode == THREAD_LOCAL and not self.own.pool:
                    self.complaints.append("a graph holds memory that the allocator will hand out again")
                return self.memory.allocate(shape, dtype, stream, self.own.pool)

        return allocate

    def keep_for_current_stream(self, tensor):
        with self.lock:
            block = self.memory.block_of(tensor)
            block.kept_for.add(self._current(block.stream.card))

    @contextlib.contextmanager
    def allocating_in(self, pool, _index):
        assert self.own.pool is None
        pool.users, self.own.pool = pool.users + 1, pool
        try:
            yield
        finally:
            self.own.pool = None

    def release(self, pool, _index):
        pool.users -= 1

    def device_of(self, tensor):
        with self.lock:
            block = self.memory.block_of(tensor)
        with torch._C.DisableTorchFunction():
            return torch.device("cuda", block.stream.card) if block else tensor.device

    def call_library(self, real, function, operands, options):
        """As cuBLAS would: with a handle for each thread, and a workspace for each stream that it writes."""
        with self.lock:
            index, blocks = self._card(), [self.memory.block_of(x) for x in operands]
            stream = self._current(index)
            self.calls.append(function)
            if stream.capture and function not in self.own.handles:
                stream.capture.valid = False
                raise RuntimeError("CUBLAS_STATUS_NOT_INITIALIZED")
            self.own.handles.add(function)
            key = threading.get_ident(), stream
            if key not in self.workspaces:
                self.workspaces[key] = self.allocator(torch.int64, index)(())
            computed = real(function, operands, options)
            result = self.allocator(computed.dtype, index)(computed.shape)
            # Work that a graph keeps holds no reference to the card's memory, as on a real one.
            written = [result, self.workspaces[key]]
            target, workspace, *sources = map(self._alias, (*written, *operands))

            def work():
                target.copy_(real(function, sources, options) if replayed else computed)
                workspace.add_(1)

            replayed = bool(stream.capture)
            self._enqueue(self.current_stream(index), [*blocks, *map(self.memory.block_of, written)], work)
            return result

    def _alias(self, tensor):
        block = self.memory.block_of(tensor)
        storage = torch.from_numpy(block.backing[block.start - block.backing.ctypes.data :]).untyped_storage()
        with torch.inference_mode(False):
            return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    # For tests.

    def put(self, tensor, index=0):
        """A tensor's copy on a card, with the same strides if it is dense."""
        order = sorted(range(tensor.ndim), key=lambda d: -tensor.stride(d))
        dense = self.allocator(tensor.dtype, index)([tensor.shape[d] for d in order])
        return dense.permute([order.index(d) for d in range(tensor.ndim)]).copy_(tensor.detach())

    def get(self, tensor):
        return tensor.detach().clone()

    def synchronize(self):
        """`torch.cuda.synchronize`, which no capture survives."""
        with self.lock:
            for capture in self._captures():
                capture.valid = False
            streams = [each.stream for each in self.handles.values() if each.kind == "stream"]
            for stream in (*streams, *self.default_streams):
                self.memory.host.follow(stream.clock)

    wait = synchronize

    def cards(self):
        return len(CAPABILITIES)

    def count(self, kind):
        return sum(each.kind == kind for each in list(self.handles.values()))


class Pool:
    users = 0


def record_sources(patch):
    assembly = codegen.assembly

    def recorded(module, triple, cpu):
        text = assembly(module, triple, cpu)
        SOURCES[text.encode()] = str(module)
        return text

    patch.setattr(codegen, "assembly", recorded)


@contextlib.contextmanager
def simulated():
    """Two cards, for as long as the block lasts. It fails at its end if there were complaints."""
    double = Double()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "open_library", lambda: double)
        patch.setattr(driver, "api", functools.cache(driver.api.__wrapped__))
        patch.setattr(card, "_card", functools.cache(card.Card))
        patch.setattr(framework, "start", lambda: double.own.card)
        patch.setattr(framework, "new_pool", Pool)
        for name in (
            "allocator",
            "current_stream",
            "keep_for_current_stream",
            "on_stream",
            "allocating_in",
            "release",
        ):
            patch.setattr(framework, name, getattr(double, name))
        patch.setattr(tensors, "device_of", double.device_of)
        patch.setattr(libraries, "call", functools.partial(double.call_library, libraries.call))
        record_sources(patch)
        yield double
        double.memory.sweep()
        assert not double.complaints, double.complaints[0]
