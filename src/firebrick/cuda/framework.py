"""All that is asked of `torch.cuda`: its memory and its streams. Tensors must come from torch's allocator."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from firebrick.errors import DeviceError

Allocator = Callable[[Sequence[int]], torch.Tensor]
_C: Any = torch._C


def start() -> int:
    """Make torch ready, and return the calling thread's current card."""
    if torch.version.cuda is None:
        raise DeviceError(
            f"This PyTorch ({torch.__version__}) was built without CUDA.\n"
            'Install a CUDA build, or use device="cpu".'
        )
    try:
        return torch.cuda.current_device()
    except RuntimeError as error:
        raise DeviceError(
            f"PyTorch, built for CUDA {torch.version.cuda}, cannot use the GPU: {error}\n"
            "Update the NVIDIA driver, or install a build of PyTorch for an older CUDA."
        ) from error


@functools.cache
def allocator(dtype: torch.dtype, index: int) -> Allocator:
    """What makes an uninitialised tensor of a shape, for the current stream, whatever modes are on."""
    with _C.DisableTorchFunction(), torch.inference_mode(False):
        return torch.empty(0, dtype=dtype, device=torch.device("cuda", index)).new_empty


def current_stream(index: int) -> int:
    stream: int = _C._cuda_getCurrentRawStream(index)
    return stream


def keep_for_current_stream(tensor: torch.Tensor) -> None:
    """Once it is dropped, its memory is not used again until that stream has finished its work."""
    tensor.record_stream(torch.cuda.current_stream(tensor.device))


def on_stream(stream: int, index: int) -> contextlib.AbstractContextManager[object]:
    return torch.cuda.stream(torch.cuda.ExternalStream(stream, index))  # type: ignore[no-untyped-call]


@contextlib.contextmanager
def allocating_in(pool: object, index: int) -> Iterator[None]:
    """This thread's new tensors come from a pool whose memory nothing else gets until `release`.

    `torch.cuda.MemPool` would do, if dropping one did not abort the process while another is in use.
    """
    _C._cuda_beginAllocateCurrentThreadToPool(index, pool)
    try:
        yield
    finally:
        _C._cuda_endAllocateToPool(index, pool)


def new_pool() -> object:
    return torch.cuda.graph_pool_handle()


def release(pool: object, index: int) -> None:
    """Once for each `allocating_in`."""
    _C._cuda_releasePool(index, pool)
