"""The contract between a device's generated code and the native entry that calls it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from firebrick.graph import Size, Symbol
from firebrick.lang import Callee


class Frame(IntEnum):
    """The int64 words that a call passes to `Body.run`.

    From `VALUES` on come the data of each tensor parameter, then of each result, then `Body.symbols`.
    """

    CONSTANTS = 0  # the memory that `prepare` filled, aligned to a cache line
    WEIGHTS = 1  # an array with the address of each of `Body.weights`
    SCRATCH = 2  # `scratch_bytes + THREADS * local_bytes` of this call's own, aligned to a cache line
    THREADS = 3  # how many threads may work on this call, from 1 to `MAX_THREADS`
    SHARE = 4  # the address of the pool's `share(pool, work, job, threads)`; unused with one thread
    POOL = 5  # its first argument
    CLOCKS = 6  # 0, or an array in which each kernel adds up its ticks of `llvm.readcyclecounter`
    FAILURE = 7  # starts at 0; a bad index sets it to 1 + the position of its message in `Body.failures`
    BAD_INDEX = 8
    BAD_EXTENT = 9  # negative if what failed is a condition, and not an index
    VALUES = 10


# `share` calls `work(job, 0)` on the caller's thread, and `work(job, n)`, with distinct n below `threads`, on
# whichever workers are idle, perhaps none. It returns when all of those have returned.
MAX_THREADS = 64


@dataclass(frozen=True)
class KernelSummary:
    label: str  # the schedule and the shape
    origins: tuple[str, ...]  # the operators and source lines that it computes


@dataclass(frozen=True)
class Body:
    """A `tensor.Function` as generated code, and what it needs from its caller."""

    run: Callee  # void run(frame)
    prepare: Callee  # void prepare(frame), once, with one thread and `prepare_scratch_bytes`; it may fail too
    symbols: tuple[Symbol, ...]
    weights: tuple[str, ...]
    constant_bytes: int
    prepare_scratch_bytes: int
    scratch_bytes: Size
    local_bytes: Size
    nanoseconds: Size  # a rough estimate of a call's time on one thread
    shares: bool  # whether any call can be large enough to use the pool
    failures: tuple[str, ...]
    kernels: tuple[KernelSummary, ...]
