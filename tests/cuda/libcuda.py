"""A strict stand-in for NVIDIA's driver, with two cards.

Its functions are C callbacks, so their arguments are marshalled as they would be. What the real one would
refuse gives its error code. What it would let pass, to go wrong later, is listed in `complaints`.
"""

import ctypes
import functools
import itertools
import struct
import threading
import traceback
from dataclasses import dataclass, field
from types import SimpleNamespace

from firebrick.cuda import driver
from tests.cuda import ptxas
from tests.cuda.grid import Kernels
from tests.cuda.memory import Memory, Stream

INVALID_VALUE, INVALID_CONTEXT, INVALID_PTX, INVALID_HANDLE, NOT_FOUND = 1, 201, 218, 400, 500
CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED, CAPTURE_ISOLATION, UNKNOWN = 900, 901, 905, 999
GLOBAL, THREAD_LOCAL, RELAXED = range(3)
CAPABILITIES = (90, 61)

# The IR that each PTX came from. The code cache outlives a double.
SOURCES = {}


class Refused(Exception):
    """With the driver's code."""


@dataclass(eq=False)
class Capture:
    mode: int
    thread: int
    work: list = field(default_factory=list)
    valid: bool = True


class PerThread(threading.local):
    def __init__(self):
        self.contexts, self.streams, self.card, self.pool, self.mode = [], {}, 0, None, GLOBAL
        self.handles = set()  # cuBLAS has one for each thread


def _put(address, value, kind=ctypes.c_void_p):
    kind.from_address(address).value = value


@functools.lru_cache(maxsize=32)
def _kernels(ptx):
    return Kernels(SOURCES[ptx])


class Libcuda:
    def __init__(self):
        self.complaints, self.calls = [], []  # the latter has the name of each function as it is called
        self.failing, self.missing = {}, set()  # the code that a function is to give; functions not there
        self.memory, self.own, self.lock = Memory(self.complaints.append), PerThread(), threading.RLock()
        self.handles, self._numbers = {}, itertools.count(0x1000)
        self.default_streams = [Stream(index, 0, blocking=True) for index in range(len(CAPABILITIES))]
        self.started, self.launches = False, 0

    def __getitem__(self, name):
        if name in self.missing:
            raise AttributeError(name)

        def function(*arguments):
            with self.lock:
                self.calls.append(name)
                try:
                    if not self.started and name not in ("cuInit", "cuGetErrorName"):
                        raise Refused(3)
                    return self.failing.get(name) or getattr(self, name)(*(a or 0 for a in arguments)) or 0
                except Refused as refusal:
                    return refusal.args[0]
                except Exception:
                    self.complaints.append(traceback.format_exc())
                    return UNKNOWN

        return ctypes.CFUNCTYPE(ctypes.c_int, *driver.SIGNATURES[name])(function)

    def cuInit(self, flags):
        assert flags == 0
        self.started = True

    def cuGetErrorName(self, _code, name):
        _put(name, b"CUDA_ERROR_SIMULATED", ctypes.c_char_p)

    def cuDriverGetVersion(self, version):
        _put(version, 12080, ctypes.c_int)

    def cuDeviceGetCount(self, count):
        _put(count, len(CAPABILITIES), ctypes.c_int)

    def cuDeviceGet(self, device, index):
        _put(device, range(len(CAPABILITIES))[index], ctypes.c_int)

    def cuDeviceGetName(self, name, _size, device):
        ctypes.memmove(name, b"Simulated %d\0" % device, 12)

    def cuDeviceGetAttribute(self, value, attribute, device):
        _put(value, dict(zip((75, 76), divmod(CAPABILITIES[device], 10)))[attribute], ctypes.c_int)

    def cuDeviceTotalMem_v2(self, size, _device):
        _put(size, 2**33, ctypes.c_size_t)

    def cuDevicePrimaryCtxRetain(self, context, device):
        _put(context, self._new("context", card=device))

    def cuCtxPushCurrent_v2(self, context):
        self.own.contexts.append(self.handles[context].card)

    def cuCtxPopCurrent_v2(self, context):
        self._card()
        _put(context, self.own.contexts.pop() + 1)

    def cuModuleLoadDataEx(self, module, image, count, options, values):
        self._unsafe()
        ptx = ctypes.string_at(image)
        settings = dict(
            zip((ctypes.c_int * count).from_address(options), (ctypes.c_void_p * count).from_address(values))
        )
        if ptxas.TOOLKIT and (log := ptxas.objections(ptx.decode(), CAPABILITIES[self._card()]).encode()):
            ctypes.memmove(settings[5], log, min(len(log), settings[6] - 1))
            raise Refused(INVALID_PTX)
        _put(module, self._new("module", kernels=_kernels(ptx)))

    def cuModuleGetFunction(self, function, module, name):
        kernels, name = self._find("module", module).kernels, ctypes.string_at(name).decode()
        if name not in kernels.words:
            raise Refused(NOT_FOUND)
        _put(function, self._new("function", kernels=kernels, name=name))

    def cuLaunchKernel(self, handle, blocks, *rest):
        y, z, width, *others, stream, parameters, extra = rest
        function = self._find("function", handle)
        kernels, name = function.kernels, function.name
        if (y, z, *others, extra) != (1, 1, 1, 1, 0, 0) or not blocks or width != kernels.widths[name]:
            raise Refused(INVALID_VALUE)
        words = ctypes.string_at(ctypes.c_void_p.from_address(parameters).value, 8 * kernels.words[name])
        # No size is as large as an address.
        touched = [self._block(word) for (word,) in struct.iter_unpack("q", words) if 2**40 < word < 2**47]

        def launch():
            self.launches += 1
            kernels.launch(name, blocks, width, words, backwards=self.launches % 2)

        self._enqueue(stream, touched, launch)

    def cuMemcpyHtoDAsync_v2(self, target, source, size, stream):
        assert not self.memory.block_at(source) and not self._stream(stream).capture
        self._enqueue(stream, [self._block(target, size)], lambda: ctypes.memmove(target, source, size))

    def cuMemcpyDtoHAsync_v2(self, target, source, size, stream):
        assert not self.memory.block_at(target) and not self._stream(stream).capture
        self._enqueue(stream, [self._block(source, size)], lambda: ctypes.memmove(target, source, size))

    def cuMemcpyDtoDAsync_v2(self, target, source, size, stream):
        blocks = [self._block(target, size), self._block(source, size)]
        self._enqueue(stream, blocks, lambda: ctypes.memmove(target, source, size))

    def cuMemsetD8Async(self, target, byte, size, stream):
        self._enqueue(stream, [self._block(target, size)], lambda: ctypes.memset(target, byte, size))

    def cuStreamCreate(self, stream, flags):
        _put(stream, self.new_stream(self._card(), blocking=not flags & 1))

    def cuStreamSynchronize(self, handle):
        stream = self._stream(handle)
        if stream.capture:
            stream.capture.valid = False
            raise Refused(CAPTURE_UNSUPPORTED)
        self._unsafe()
        self.memory.host.follow(stream.clock)

    def cuStreamWaitEvent(self, handle, event, flags):
        assert flags == 0
        if self._stream(handle).capture:
            raise Refused(CAPTURE_ISOLATION)
        self._stream(handle).follow(self._find("event", event).clock)

    def cuStreamIsCapturing(self, stream, status):
        _put(status, bool(self._stream(stream).capture), ctypes.c_int)

    def cuStreamBeginCapture_v2(self, handle, mode):
        stream = self._stream(handle)
        if not handle or stream.capture:
            raise Refused(CAPTURE_UNSUPPORTED)
        if stream.blocking:
            self.complaints.append("capturing a blocking stream stops all work on the default stream")
        stream.capture = Capture(mode, threading.get_ident())

    def cuStreamEndCapture(self, handle, graph):
        stream = self._stream(handle)
        capture, stream.capture = stream.capture, None
        assert capture.thread == threading.get_ident()
        if not capture.valid:
            raise Refused(CAPTURE_INVALIDATED)
        _put(graph, self._new("graph", work=capture.work))

    def cuThreadExchangeStreamCaptureMode(self, address):
        mode = ctypes.c_int.from_address(address)
        mode.value, self.own.mode = self.own.mode, mode.value

    def cuEventCreate(self, event, _flags):
        _put(event, self._new("event", clock={}))

    def cuEventRecord(self, event, stream):
        assert not self._stream(stream).capture
        self._find("event", event).clock = dict(self._stream(stream).clock)

    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        assert flags == 0
        _put(executable, self._new("executable", work=self._find("graph", graph).work))

    def cuGraphLaunch(self, executable, stream):
        if self._stream(stream).capture:
            raise Refused(CAPTURE_UNSUPPORTED)
        for blocks, work in self._find("executable", executable).work:
            self._enqueue(stream, blocks, work)

    def _destroy(self, kind, handle):
        self._find(kind, handle)
        del self.handles[handle]

    cuEventDestroy_v2 = functools.partialmethod(_destroy, "event")
    cuGraphDestroy = functools.partialmethod(_destroy, "graph")
    cuGraphExecDestroy = functools.partialmethod(_destroy, "executable")

    def _new(self, kind, card=None, **members):
        number = next(self._numbers)
        self.handles[number] = SimpleNamespace(
            kind=kind, card=self._card() if card is None else card, **members
        )
        return number

    def _card(self):
        if not self.own.contexts:
            raise Refused(INVALID_CONTEXT)
        return self.own.contexts[-1]

    def _find(self, kind, handle):
        found = self.handles.get(handle)
        if not found or found.kind != kind or found.card != self._card():
            raise Refused(INVALID_HANDLE)
        return found

    def _stream(self, handle):
        return self._find("stream", handle).stream if handle else self.default_streams[self._card()]

    def _block(self, address, size=0):
        block = self.memory.block_at(address)
        assert block and address + size <= block.start + block.size, "this is not a card's memory"
        return block

    def _enqueue(self, handle, blocks, work):
        stream = self._stream(handle)
        if stream.capture:
            stream.capture.work.append((blocks, work))
        else:
            self.memory.perform(stream, blocks, work)

    def _captures(self):
        streams = [each.stream for each in list(self.handles.values()) if each.kind == "stream"]
        return [stream.capture for stream in streams if stream.capture]

    def _unsafe(self):
        """A call that may wait for the card: CUDA's rules for those while some thread is capturing."""
        for capture in self._captures() if self.own.mode != RELAXED else ():
            if capture.thread == threading.get_ident() or capture.mode == self.own.mode == GLOBAL:
                capture.valid = False
                raise Refused(CAPTURE_UNSUPPORTED)
