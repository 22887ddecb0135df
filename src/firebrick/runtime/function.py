"""A compiled `tensor.Function`: loaded, with its constants prepared, and ready to be given entries."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.typing import NDArray

from firebrick.errors import InputError
from firebrick.graph import DType
from firebrick.graph.frozen import frozen
from firebrick.runtime import process
from firebrick.runtime.layout import ENTRY, INTEGER, SLOT, SPARE_BLOCKS, address, record
from firebrick.runtime.library import Library

CACHE_LINE = 64
# NumPy asks the kernel for huge pages under large blocks, and only an aligned stretch can get one.
HUGE_PAGE = 2 * 2**20

DLPACK_CODES = {"signed": 0, "unsigned": 1, "float": 2, "complex": 5, "bool": 6}
DLPACK_BFLOAT = 4


@frozen
class Manifest:
    """How to call one function of an image, in values that JSON can hold."""

    name: str  # it exports `<name>_measure`, `<name>_prepare` and `<name>_run`
    parameters: Sequence[tuple[str, int]]  # the type and the rank of each
    results: Sequence[tuple[str, int]]
    results_at: int
    frame_words: int
    work_words: int
    weights: Sequence[str]
    constant_bytes: int
    prepare_scratch_bytes: int
    max_threads: int
    failures: Sequence[str]
    requirements: Sequence[str]
    kernels: Sequence[tuple[str, Sequence[str]]]  # the label and the origins of each

    @property
    def exports(self) -> list[str]:
        return [f"{self.name}_{part}" for part in ("measure", "prepare", "run")]


def miss(*_arguments: Any, **_keywords: Any) -> None:
    """The end of a chain of entries: nothing fits."""


@dataclass(frozen=True, eq=False)
class NativeFunction:
    manifest: Manifest
    library: Library
    weights: list[NDArray[Any]]
    weight_addresses: NDArray[np.int64]
    constants: NDArray[np.uint8]
    slots: NDArray[Any]
    spares: NDArray[Any]

    def entry(
        self,
        threads: int,
        otherwise: Callable[..., Any] = miss,
        *,
        exposed: int = 0,
        bare: bool = False,
        clocks: NDArray[np.int64] | None = None,
    ) -> Callable[..., Any]:
        """A callable that runs the function, or hands the call on. `layout.ENTRY` explains the options."""
        manifest = self.manifest
        threads = min(threads, manifest.max_threads)
        process.load_shared_code(pool=threads > 1)
        entry = record(
            ENTRY,
            process=address(process.shared),
            slots=address(self.slots),
            parameters=len(manifest.parameters),
            results=len(manifest.results),
            exposed=exposed,
            bare=bare,
            measure=self.library[f"{manifest.name}_measure"],
            run=self.library[f"{manifest.name}_run"],
            results_at=manifest.results_at,
            frame_words=manifest.frame_words,
            work_words=manifest.work_words,
            constants=address(self.constants),
            weights=address(self.weight_addresses),
            threads=threads,
            clocks=0 if clocks is None else address(clocks),
            spares=address(self.spares),
            otherwise=otherwise,
            fail=lambda words: raise_failure(manifest, words),
            owners=(self, clocks),
        )
        return process.native_callable(entry)


def load_functions(
    image: bytes, manifests: Sequence[Manifest], weights: Mapping[str, NDArray[Any]]
) -> list[NativeFunction]:
    """Load an image and prepare each of its functions. They share their spare scratch memory."""
    library = Library(image, [name for manifest in manifests for name in manifest.exports])
    spares = np.full(SPARE_BLOCKS, None, object)
    functions = []
    for manifest in manifests:
        used = [np.require(weights[name], requirements=["C", "A"]) for name in manifest.weights]
        addresses = np.array([address(weight) for weight in used], np.int64)
        slots = np.array([_slot(*kind) for kind in (*manifest.parameters, *manifest.results)], SLOT)
        constants = _aligned(manifest.constant_bytes)
        functions.append(NativeFunction(manifest, library, used, addresses, constants, slots, spares))
        _prepare(functions[-1])
    return functions


def _prepare(function: NativeFunction) -> None:
    manifest = function.manifest
    scratch, failure = _aligned(manifest.prepare_scratch_bytes), np.zeros(3, np.int64)
    prepare = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(function.library[f"{manifest.name}_prepare"])
    prepare(
        address(function.constants), address(function.weight_addresses), address(scratch), address(failure)
    )
    if failure[0]:
        raise_failure(manifest, failure.tobytes())


def _aligned(size: int) -> NDArray[np.uint8]:
    alignment = HUGE_PAGE if size >= HUGE_PAGE else CACHE_LINE
    block = np.empty(size + alignment, np.uint8)
    return block[-address(block) % alignment :]


def _slot(name: str, rank: int) -> tuple[Any, int, int, int]:
    dtype = DType[name]
    assert rank == INTEGER or dtype.kind != "complex", "the driver passes complex numbers as pairs"
    code = DLPACK_BFLOAT if dtype is DType.bfloat16 else DLPACK_CODES[dtype.kind]
    return (
        dtype.numpy,
        rank,
        dtype.itemsize,
        int.from_bytes(struct.pack("<BBH", code, 8 * dtype.itemsize, 1), "little"),
    )


class Messages(Protocol):
    """What each device's manifest says of the ways that a call can fail."""

    @property
    def failures(self) -> Sequence[str]: ...
    @property
    def requirements(self) -> Sequence[str]: ...


def raise_failure(manifest: Messages, words: bytes) -> NoReturn:
    """A failure counts up from 1 for a bad index, and down from -1 for an unmet requirement."""
    failure, index, extent = struct.unpack("3q", words)
    if failure < 0:
        raise InputError(
            f"{manifest.requirements[-failure - 1].rstrip('.')}.\n"
            "PyTorch refuses this call too: pass arguments that meet the condition."
        )
    detail = f": index {index} is out of range for size {extent}" if extent >= 0 else ""
    raise InputError(
        f"{manifest.failures[failure - 1].rstrip('.')}{detail}.\n"
        "Check the values of the arguments that reach this operation."
    )
