"""One GPU: its context, the code loaded on it, and copies to and from it."""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import byref, c_int, c_void_p
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from firebrick.cuda import driver, framework
from firebrick.cuda.driver import CardInfo, fetched
from firebrick.errors import DeviceError
from firebrick.graph import DType

LOG_BYTES = 4096

# Loading and capturing happen on one thread at a time. Calls never take this.
LOADING = threading.RLock()


def card_named(device: str) -> Card:
    """For `cuda:1`, or for `cuda`, which is torch's current card."""
    installed = driver.installation()
    current, number = framework.start(), device.partition(":")[2]
    index = int(number) if number else current
    if index >= len(installed.cards):
        listed = ", ".join(f"cuda:{card.index} ({card.name})" for card in installed.cards)
        raise DeviceError(f"There is no {device}. This process sees {listed}.\nUse one of those.")
    with LOADING:
        return _card(installed.cards[index], installed.version)


class Card:
    """`with card:` makes its context current, which a new thread's is not, and then puts the old one back.

    That is the primary context, which torch uses too. Work goes onto torch's current stream for the card.
    """

    def __init__(self, info: CardInfo, driver_version: str) -> None:
        self.info, self.index, self.api = info, info.index, driver.api()
        self.description = f"{info.name}, sm_{info.capability}, CUDA {driver_version}"
        self.device = torch.device("cuda", info.index)
        handle = fetched(self.api.cuDeviceGet, info.index, kind=c_int)
        self._context = fetched(self.api.cuDevicePrimaryCtxRetain, handle)
        self._discarded = byref(c_void_p())
        self.spare_lanes: list[Any] = []  # for `graphs`
        self._modules: dict[bytes, int] = {}

    def __enter__(self) -> None:
        self.api.cuCtxPushCurrent_v2(self._context)

    def __exit__(self, *_error: object) -> None:
        self.api.cuCtxPopCurrent_v2(self._discarded)

    def module(self, ptx: bytes) -> int:
        """Code stays loaded: there is no safe moment to wait for every stream that may be running it."""
        with LOADING, self, self.beside_captures():
            if ptx not in self._modules:
                log = ctypes.create_string_buffer(LOG_BYTES)
                options = (c_int * 2)(
                    driver.CU_JIT_ERROR_LOG_BUFFER, driver.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES
                )
                values = (c_void_p * 2)(ctypes.addressof(log), LOG_BYTES)
                try:
                    self._modules[ptx] = fetched(self.api.cuModuleLoadDataEx, ptx, 2, options, values)
                except DeviceError as error:
                    raise DeviceError(f"{error}\n{log.value.decode(errors='replace')}".strip()) from None
            return self._modules[ptx]

    def empty(self, shape: Sequence[int], dtype: torch.dtype = torch.uint8) -> torch.Tensor:
        return framework.allocator(dtype, self.index)(shape)

    def put(self, array: NDArray[Any]) -> torch.Tensor:
        dense = np.require(array, requirements="C")
        tensor = self.empty(array.shape, getattr(torch, array.dtype.name))
        self._copy(self.api.cuMemcpyHtoDAsync_v2, tensor.data_ptr(), dense.ctypes.data, dense.nbytes)
        return tensor

    def get(self, value: torch.Tensor) -> NDArray[Any]:
        dense = self.dense(value)
        array = np.empty(dense.shape, DType[str(dense.dtype).removeprefix("torch.")].numpy)
        self._copy(self.api.cuMemcpyDtoHAsync_v2, array.ctypes.data, dense.data_ptr(), array.nbytes)
        return array

    def dense(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor or a copy, as kernels read it."""
        if tensor.is_contiguous() and not tensor.is_neg() and not tensor.is_conj():
            return tensor
        return self.empty(tensor.shape, tensor.dtype).copy_(tensor.detach())

    def reinterpreted(self, value: torch.Tensor, to_complex: bool) -> torch.Tensor | None:
        if to_complex:
            return torch.view_as_complex(value)
        return torch.view_as_real(value) if value.is_complex() else None

    def wait(self) -> None:
        """For the current stream. Waiting for the whole card would break other threads' captures."""
        with self, self.beside_captures():
            self.api.cuStreamSynchronize(self._waitable_stream())

    def is_capturing(self, stream: int) -> bool:
        status = c_int()
        self.api.cuStreamIsCapturing(stream, byref(status))
        return bool(status.value)

    @contextmanager
    def beside_captures(self) -> Iterator[None]:
        """Lets this thread wait or allocate while another one captures a graph in CUDA's global mode."""
        mode = c_int(driver.CU_STREAM_CAPTURE_MODE_RELAXED)
        self.api.cuThreadExchangeStreamCaptureMode(byref(mode))
        try:
            yield
        finally:
            self.api.cuThreadExchangeStreamCaptureMode(byref(mode))

    def _copy(self, copy: Any, target: int, source: int, size: int) -> None:
        if size:
            with self, self.beside_captures():
                stream = self._waitable_stream()
                copy(target, source, size, stream)
                self.api.cuStreamSynchronize(stream)

    def _waitable_stream(self) -> int:
        stream = framework.current_stream(self.index)
        if self.is_capturing(stream):
            raise DeviceError(
                "The stream is capturing a CUDA graph, but this call has to wait for the GPU: "
                "to copy an array, or to check an index.\nCall the model outside the capture."
            )
        return stream


_card = functools.cache(Card)


class Event:
    """A point in a stream's work. Make and use it with the card's context current."""

    def __init__(self, card: Card) -> None:
        self._api = card.api
        self._handle = fetched(card.api.cuEventCreate, driver.CU_EVENT_DISABLE_TIMING)
        weakref.finalize(self, release, card, card.api.cuEventDestroy_v2, self._handle).atexit = False

    def record(self, stream: int) -> None:
        self._api.cuEventRecord(self._handle, stream)

    def precede(self, stream: int) -> None:
        """The stream's later work waits for this point. Nothing waits on the host."""
        self._api.cuStreamWaitEvent(stream, self._handle, 0)


def release(card: Card, destroy: Any, handle: int) -> None:
    """The driver frees an event or a graph once its work is done. A forked child has nothing to free."""
    with suppress(DeviceError), card, card.beside_captures():
        destroy(handle)
