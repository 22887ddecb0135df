"""What the schedules know of a CPU, and the constants of their cost models."""

from __future__ import annotations

from dataclasses import dataclass

from firebrick.graph import DType
from firebrick.lang.products import has_pair_products
from firebrick.runtime.target import Target

# Per cycle, on every core that we know of: vector multiply-adds, vector loads, and bytes from each level.
FMAS_PER_CYCLE = 2
LOADS_PER_CYCLE = 2
LEVEL2_BYTES_PER_CYCLE = 32
LEVEL3_BYTES_PER_CYCLE = 16
MEMORY_BYTES_PER_CYCLE = 7
# Cycles until a multiply-add's result can be added to. Twice as many independent sums keep both units busy.
FMA_LATENCY = 4
INDEPENDENT_SUMS = FMA_LATENCY * FMAS_PER_CYCLE
LEVEL1_BYTES = 32 * 1024
CYCLES_PER_NANOSECOND = 3

# Below these, handing work to another core costs more than it saves: for a kernel, while the workers are
# still spinning, and for a whole call, which has to wake them.
SHARED_KERNEL_NANOSECONDS = 6_000
SHARED_CALL_NANOSECONDS = 100_000
# Long enough to hide the atomic operation that claims a task, and short enough to even out the threads.
TASK_NANOSECONDS = 3_000


@dataclass(frozen=True)
class Machine:
    vector_bytes: int
    registers: int
    level2_bytes: int
    adders: bool  # whether vector additions have units of their own, as many as multiply-adds have
    halves: bool  # whether to multiply in 16 bits: the model allows it, and the CPU can

    def lanes(self, dtype: DType) -> int:
        """Narrow types take as many lanes as float32, to which they are mostly converted."""
        return self.vector_bytes // max(dtype.itemsize, 4)


def overlapped(arithmetic: float, fetching: float) -> float:
    """Prefetching hides most of the lesser of the two."""
    return max(arithmetic, fetching) + 0.2 * min(arithmetic, fetching)


def machine_of(target: Target, precision: str) -> Machine:
    vector_bytes = 64 if "avx512f" in target.features else 32 if "avx" in target.features else 16
    registers = 16 if target.triple.startswith("x86") and vector_bytes < 64 else 32
    halves = precision == "half" and has_pair_products(target.features, vector_bytes // 4)
    # With 16 registers, a paired tile is so small that its loads take away the gain.
    adders = target.cpu.startswith("znver") and registers > 16
    return Machine(vector_bytes, registers, target.level2_bytes, adders, halves)
