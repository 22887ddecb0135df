"""NVIDIA's driver library: its functions, and its error codes in plain words. It needs no torch."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from firebrick.errors import DeviceError

# By name first. NixOS and WSL keep it where the loader may not look.
LIBRARIES = ("libcuda.so.1", "/run/opengl-driver/lib/libcuda.so.1", "/usr/lib/wsl/lib/libcuda.so.1")

# Handles and host addresses are `c_void_p`, and device addresses `c_uint64`. Each function returns a code.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (c_void_p,),
    "cuGetErrorName": (c_int, c_void_p),
    "cuDeviceGetCount": (c_void_p,),
    "cuDeviceGet": (c_void_p, c_int),
    "cuDeviceGetName": (c_void_p, c_int, c_int),
    "cuDeviceGetAttribute": (c_void_p, c_int, c_int),
    "cuDeviceTotalMem_v2": (c_void_p, c_int),
    "cuDevicePrimaryCtxRetain": (c_void_p, c_int),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (c_void_p,),
    "cuModuleLoadDataEx": (c_void_p, c_void_p, c_uint, c_void_p, c_void_p),
    "cuModuleGetFunction": (c_void_p, c_void_p, c_void_p),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p),
    "cuMemcpyHtoDAsync_v2": (c_uint64, c_void_p, c_size_t, c_void_p),
    "cuMemcpyDtoHAsync_v2": (c_void_p, c_uint64, c_size_t, c_void_p),
    "cuMemcpyDtoDAsync_v2": (c_uint64, c_uint64, c_size_t, c_void_p),
    "cuMemsetD8Async": (c_uint64, c_ubyte, c_size_t, c_void_p),
    "cuStreamCreate": (c_void_p, c_uint),
    "cuStreamSynchronize": (c_void_p,),
    "cuStreamWaitEvent": (c_void_p, c_void_p, c_uint),
    "cuStreamIsCapturing": (c_void_p, c_void_p),
    "cuStreamBeginCapture_v2": (c_void_p, c_int),
    "cuStreamEndCapture": (c_void_p, c_void_p),
    "cuThreadExchangeStreamCaptureMode": (c_void_p,),
    "cuEventCreate": (c_void_p, c_uint),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventDestroy_v2": (c_void_p,),
    "cuGraphInstantiateWithFlags": (c_void_p, c_void_p, c_uint64),
    "cuGraphLaunch": (c_void_p, c_void_p),
    "cuGraphDestroy": (c_void_p,),
    "cuGraphExecDestroy": (c_void_p,),
}

# The values that cuda.h gives these names.
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
CU_JIT_ERROR_LOG_BUFFER = 5
CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6
CU_STREAM_NON_BLOCKING = 1
CU_EVENT_DISABLE_TIMING = 2
CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1
CU_STREAM_CAPTURE_MODE_RELAXED = 2

_UPDATE = 'Install a newer NVIDIA driver, or use device="cpu".'
_CAUSES = {
    2: "The GPU has run out of memory.\nFree some, or use a smaller model or range.",
    3: "The NVIDIA driver cannot be used in this process, as happens after a fork.\n"
    'Start worker processes with the "spawn" method.',
    34: "The libcuda.so.1 that was found is the CUDA toolkit's stub, not a driver.\n"
    "Take its `stubs` directory off LD_LIBRARY_PATH.",
    35: f"The NVIDIA driver is too old.\n{_UPDATE}",
    46: "The GPU is busy, or reserved for another process.\nSee its compute mode in `nvidia-smi`.",
    100: "The NVIDIA driver finds no GPU.\n"
    'Check CUDA_VISIBLE_DEVICES and, in a container, that it was given the GPU. Or use device="cpu".',
    221: "The NVIDIA driver's PTX compiler, libnvidia-ptxjitcompiler, is missing.\n"
    "Install the whole driver, and make that library visible in the container.",
    222: f"The NVIDIA driver is older than the PTX that this card needs.\n{_UPDATE}",
    802: "The GPU's system is not ready.\n"
    "On a machine with NVSwitch, start nvidia-fabricmanager, at the driver's own version.",
    803: "The NVIDIA kernel module and libcuda.so.1 have different versions, as after an update.\n"
    "Restart the machine. In a container, use the host's libcuda.so.1.",
    804: "The container's CUDA compatibility libraries do not support this card.\n"
    "Take its `cuda/compat` directory off the library path, or update the host's driver.",
}
_OTHERWISE = (
    "A call of the NVIDIA driver failed.\n"
    "Earlier CUDA work in this process may be the cause: run it with CUDA_LAUNCH_BLOCKING=1 to find out."
)


@dataclass(frozen=True)
class CardInfo:
    index: int
    name: str
    capability: int  # 90 for sm_90
    memory_bytes: int


@dataclass(frozen=True)
class Installation:
    version: str  # the newest CUDA that the driver supports, such as "12.8"
    cards: tuple[CardInfo, ...]


def open_library() -> Any:
    errors = []
    for name in LIBRARIES:
        try:
            return ctypes.CDLL(name)
        except OSError as error:
            errors.append(error)
    raise DeviceError(
        f"The NVIDIA driver was not found ({errors[0]}).\n"
        'Install it and, in a container, pass the GPU in (`--gpus all`). Or use device="cpu".'
    )


@functools.cache
def api() -> Any:
    """The started driver. Each of `SIGNATURES` is an attribute, and raises `DeviceError` if it fails."""
    library, functions = open_library(), SimpleNamespace()

    def check(name: str, code: int, *_call: object) -> None:
        if code:
            text = c_char_p()
            functions.cuGetErrorName(code, byref(text))
            detail = f"{name} gave {(text.value or b'an unknown error').decode()}, code {code}"
            cause, remedy = _CAUSES.get(code, _OTHERWISE).split(".\n")
            raise DeviceError(f"{cause} ({detail}).\n{remedy}")

    for name, parameters in SIGNATURES.items():
        try:
            function = library[name]
        except AttributeError:
            raise DeviceError(f"The NVIDIA driver is too old: it has no {name}.\n{_UPDATE}") from None
        function.argtypes, function.restype = parameters, c_int
        if name != "cuGetErrorName":
            function.errcheck = functools.partial(check, name)
        setattr(functions, name, function)
    functions.cuInit(0)
    return functions


def fetched(function: Callable[..., None], *arguments: Any, kind: Any = c_void_p) -> int:
    """What a function of the driver writes through its first parameter."""
    result = kind()
    function(byref(result), *arguments)
    return int(result.value or 0)


def installation() -> Installation:
    """The driver and the cards that it shows, or a `DeviceError`. No card's context is started."""
    version, count = (fetched(f, kind=c_int) for f in (api().cuDriverGetVersion, api().cuDeviceGetCount))
    return Installation(f"{version // 1000}.{version % 1000 // 10}", tuple(map(_card_info, range(count))))


def _card_info(index: int) -> CardInfo:
    cuda, name = api(), ctypes.create_string_buffer(256)
    device = fetched(cuda.cuDeviceGet, index, kind=c_int)
    cuda.cuDeviceGetName(name, len(name), device)
    major, minor = (
        fetched(cuda.cuDeviceGetAttribute, attribute, device, kind=c_int)
        for attribute in (
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    memory = fetched(cuda.cuDeviceTotalMem_v2, device, kind=c_size_t)
    return CardInfo(index, name.value.decode(errors="replace"), 10 * major + minor, memory)
