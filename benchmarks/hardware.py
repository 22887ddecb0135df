"""What a workload has to compute, and how fast the core can compute."""

from __future__ import annotations

import ctypes
import re
import timeit
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.workloads import Workload
from firebrick.graph import DType
from firebrick.lang import Module, Value, Variable, fma, fold, loop, splat
from firebrick.lang.codegen import object_code
from firebrick.runtime.library import Library
from firebrick.runtime.target import host

# Independent sums: enough to hide the latency of an fma on every pipe, and few enough for 16 registers.
CHAINS = 12
STEPS = 1_000_000


def plain_flops(workload: Workload) -> int:
    """Two per multiply-add of the products and convolutions, as the model is written."""
    # The counter cannot see inside fused attention, so it is taken apart.
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            workload.module(*workload.timed)
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
    return counter.get_total_flops()


def peak_flops(repeats: int) -> float:
    """One core's float32 operations per second, at whichever vector width is fastest."""
    return max(_fma_rate(lanes, repeats) for lanes in (4, 8, 16))


def _fma_rate(lanes: int, repeats: int) -> float:
    def chains(steps: Value, seed: Value) -> Value:
        factor = splat(seed, lanes)
        sums = [Variable(factor + float(chain)) for chain in range(CHAINS)]
        with loop(steps):
            for total in sums:
                total.set(fma(factor, factor, total.get()))
        return fold(sum((total.get() for total in sums), factor), lambda a, b: a + b)

    target = host()
    module = Module(target.features)
    module.define("chains", [DType.int64, DType.float32], chains, DType.float32, exported=True)
    library = Library(object_code(module, target.triple, target.cpu), ["chains"])
    run = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_int64, ctypes.c_float)(library["chains"])
    seconds = min(timeit.repeat(lambda: run(STEPS, 0.5), number=1, repeat=repeats))
    return 2 * lanes * CHAINS * STEPS / seconds


def cpu_name() -> str:
    brand = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{brand[1]} ({host().cpu})" if brand else host().cpu
