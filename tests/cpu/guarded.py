"""Runs a function's generated code with every region of memory between guards.

Each region ends at a page that may not be touched, and starts after bytes that must not change. All memory
starts as NaN, so reading what was never written shows in the result. Within the scratch memory, each buffer
has a place of its own, with a gap after it that must not change either.
"""

import ctypes
import mmap
import random
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np

from firebrick import cpu
from firebrick.cpu import tile
from firebrick.cpu.machine import machine_of
from firebrick.graph import DType, Symbol
from firebrick.graph.terms import substitute
from firebrick.lang import Module, PointerTo, codegen
from firebrick.plan import memory, plan
from firebrick.plan.program import kernels_in
from firebrick.runtime.body import Frame
from firebrick.runtime.library import Library
from firebrick.runtime.target import Target, host
from firebrick.tensor import Function, Tensor
from firebrick.tensor.forms import Given, Weight
from tests.platforms.plugin import NARROWER

WORK = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)
SHARE = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
POISON, GAP = 0xFF, 128

# The host, and the narrower CPUs whose code it can run. A small cache makes small problems span many blocks.
TARGETS = {"host": host()} | {
    name: Target(host().triple, name, features, level2_bytes=64 * 1024)
    for name, features in NARROWER.items()
    if features <= host().features
}


class Region:
    def __init__(self, size):
        pages = size // mmap.PAGESIZE + 2
        self.bytes = np.frombuffer(mmap.mmap(-1, (pages + 1) * mmap.PAGESIZE), np.uint8)[
            : pages * mmap.PAGESIZE
        ]
        self.bytes[:] = POISON
        end = self.bytes.ctypes.data + len(self.bytes)
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(end), mmap.PAGESIZE, 0) == 0
        self.size, self.address = size, end - size

    @classmethod
    def holding(cls, array):
        region = cls(array.nbytes)
        region.view(array.dtype, array.shape)[...] = array
        return region

    def view(self, dtype, shape):
        return self.bytes[len(self.bytes) - self.size :].view(dtype).reshape(shape)

    def is_intact(self):
        return (self.bytes[: len(self.bytes) - self.size] == POISON).all()


@SHARE
def _share(_pool, work, job, threads):
    """The last worker gets there first, and takes every task, in another order than the caller would."""
    for worker in reversed(range(threads)):
        WORK(work)(job, worker)


class Guarded:
    def __init__(self, function, weights, target):
        module = Module(target.features)
        self.function = function
        with (
            mock.patch("firebrick.plan.memory._take", lambda free, size: memory._Slot(size + GAP)),
            mock.patch("firebrick.cpu.program.plan", self._plan),
        ):
            self.body = cpu.emit(function, module, target)
        for name in ("prepare", "run"):
            module.define(f"do_{name}", [PointerTo(DType.int64)], getattr(self.body, name), exported=True)
        self.library = Library(
            codegen.object_code(module, target.triple, target.cpu), ["do_prepare", "do_run"]
        )
        self.weights = [Region.holding(weights[name]) for name in self.body.weights]
        self.constants = Region(self.body.constant_bytes)
        self._enter("do_prepare", self.body.prepare_scratch_bytes, 1, [], [])

    def _plan(self, *arguments):
        program = plan(*arguments)
        used = (buffer for kernel in kernels_in(program.run) for buffer in memory.buffers_of(kernel))
        places = {buffer: program.locations[buffer] for buffer in used}
        self.ends = [at.at + memory.byte_size(b) for b, at in places.items() if at.space == "scratch"]
        return program

    def __call__(self, *arrays, threads=1):
        known = {
            size: actual
            for parameter, array in zip(self.function.parameters, arrays)
            for size, actual in zip(parameter.shape, array.shape)
            if isinstance(size, Symbol)
        }
        types = [(r.dtype.numpy, [substitute(n, known) for n in r.shape]) for r in self.function.results]
        results = [Region(dtype.itemsize * int(np.prod(shape))) for dtype, shape in types]
        scratch = substitute(self.body.scratch_bytes + threads * self.body.local_bytes, known)
        regions = [*map(Region.holding, arrays), *results]
        left = self._enter("do_run", scratch, threads, regions, [known[s] for s in self.body.symbols])
        assert all((left[substitute(end, known) :][:GAP] == POISON).all() for end in self.ends)
        return [result.view(*kind).copy() for result, kind in zip(results, types)]

    def _enter(self, name, scratch_bytes, threads, regions, symbols):
        scratch, table = (
            Region(scratch_bytes),
            np.array([weight.address for weight in self.weights], np.int64),
        )
        frame = np.array([0] * Frame.VALUES + [region.address for region in regions] + symbols, np.int64)
        frame[[Frame.CONSTANTS, Frame.WEIGHTS]] = self.constants.address, table.ctypes.data
        frame[[Frame.SCRATCH, Frame.THREADS]] = scratch.address, threads
        frame[Frame.SHARE] = ctypes.cast(_share, ctypes.c_void_p).value
        ctypes.CFUNCTYPE(None, ctypes.c_int64)(self.library[name])(frame.ctypes.data)
        assert frame[Frame.FAILURE] == 0
        assert all(region.is_intact() for region in (scratch, self.constants, *regions))
        return scratch.view(np.uint8, -1)


def with_adders(adders):
    """Build what a CPU with or without adders of its own would get. Any CPU can run either."""
    return mock.patch(
        "firebrick.cpu.program.machine_of", lambda *given: replace(machine_of(*given), adders=adders)
    )


@contextmanager
def arbitrary_tiles(seed):
    """Any tile that fits must be right, not only those that today's costs favour on this CPU."""

    def cost(_machine, shape, *_product):
        return random.Random(f"{seed} {shape!r}").random()

    tile.choose_tile.cache_clear()
    try:
        with mock.patch.object(tile, "cycles", cost):
            yield
    finally:
        tile.choose_tile.cache_clear()


def build(define, shapes, weights=(), target="host", dtype=DType.float32, precision="float32"):
    """Guarded code for `define(*parameters, *weights)`, which returns a list of tensors."""
    parameters = [Tensor(tuple(shape), dtype, Given()) for shape in shapes]
    named = {f"w{n}": array for n, array in enumerate(weights)}
    constants = [Tensor(array.shape, dtype, Weight(name)) for name, array in named.items()]
    function = Function(tuple(parameters), tuple(define(*parameters, *constants)), precision=precision)
    return Guarded(function, named, TARGETS[target])


def assert_close(actual, expected, tolerance=2e-5):
    """Relative to the largest finite value, with NaN and infinities in the same places."""
    expected = np.asarray(expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-30)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
